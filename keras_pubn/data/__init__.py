"""From a user's files to a `Task`: rows, labels, splits and stored features, with no TensorFlow.

`readers.open` is the way in. It reads `tables` and `references`, folders and arrays. `duplicates`
and `leaks` find what would make the estimates look better than they are.
"""
