"""What a replica runs on: clocks, tasks, queues, the loop thread, signals, metrics and tracing."""
