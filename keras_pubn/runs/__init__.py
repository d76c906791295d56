"""The run folder: starting, resuming, writing and opening it, and its report."""
