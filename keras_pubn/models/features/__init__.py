"""Preprocessors: raw input to features, in TensorFlow ops that are part of the saved model.

There is one for each kind of input: `table` (with `numbers` and `text`), `array` and
`image`. `plain` has the features that only training uses, and needs no TensorFlow.
"""
