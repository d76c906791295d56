"""Tables in every format, from their cells to a model's inputs."""
