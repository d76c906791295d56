"""Shares, probabilities and quality without true labels: NumPy in, numbers out."""
