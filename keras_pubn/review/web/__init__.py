"""`pubn review`: the review loop as a local page."""
