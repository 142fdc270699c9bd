"""The metrics that only some tasks have. A task lists its own in `Task.scorers`."""
