"""Each module measures one thing: its `run` takes the arena and returns a report."""
