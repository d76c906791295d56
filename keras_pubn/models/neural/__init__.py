"""Neural networks: their architectures, batches, training loop and checkpoints."""
