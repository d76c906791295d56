"""Using a finished model: scores, their reasons, warnings of changed data, export and serving.

`scorer` is the saved model. Only it and `export` import TensorFlow, and nothing here knows of run
folders.
"""
