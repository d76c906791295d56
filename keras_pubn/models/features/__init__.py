"""One file for each kind of input. A preprocessor is part of the saved model."""
