"""How a replica reads and changes its three tiers. Turns and upkeep are both built on this."""
