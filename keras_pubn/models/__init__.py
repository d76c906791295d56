"""Ways to fit one `Job`. `base` has the interface."""
