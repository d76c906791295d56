"""The models that can be trained, and the features that they read.

`trees` and `linear` fit weighted rows, as `base` describes, and `crossfit` fits them fold by fold.
`candidates` says which of them suit some data. `neural/` trains networks on a risk of `method/`.
`features/` and `layers` hold what is saved, as TensorFlow ops.
"""
