"""From files and arrays to numbered rows with roles. Nothing here imports TensorFlow at load."""
