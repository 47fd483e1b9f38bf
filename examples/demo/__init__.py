"""What `scripts/demo` runs: one conversation, two gateways, and a crash."""
