"""From a `Task` to an `Outcome`. Nothing here writes a run's files."""
