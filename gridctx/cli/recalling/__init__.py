"""`gridctx recall`: the commands of long-term memory."""
