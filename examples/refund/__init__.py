"""A refund assistant in three services. They keep a conversation only in its context, so any replica takes any turn."""
