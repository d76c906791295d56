"""References from literature databases.

A *record* is one reference as one file holds it, and a *paper* is all the records of one
publication. `records` parses files, `decisions` finds the labels that screening tools left in
them, `matching` says which records are the same paper, and `papers` merges and writes them.
`loading` does all of that for `readers.open`.
"""
