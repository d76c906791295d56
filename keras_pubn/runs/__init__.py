"""The run folder: claiming, resuming, saving and opening it."""
