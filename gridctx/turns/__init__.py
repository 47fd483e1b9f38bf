"""What a request waits for: opening, locking and committing a turn, and the calls that only read."""
