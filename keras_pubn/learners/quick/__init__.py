"""Trees and linear models, which fit in a moment and so are fitted on many folds."""
