"""When a series is observed: its steps, its closures and its time zone."""
