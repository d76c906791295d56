"""Tables in every format, from a file's bytes to a model's inputs.

`formats` opens a file as a `Table`, which gives its cells a chunk of rows at a time. `inference`
finds the schema from a sample of the rows, and `source` converts each chunk by that schema.
"""
