"""Dialog flows: state machines whose position lives in the context."""
