"""What turns text into vectors, and what reranks: the application's functions, or models run on the CPU."""
