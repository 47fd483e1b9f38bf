"""What an operator asks of a store: diagnosis, erasure, rewriting and warming."""
