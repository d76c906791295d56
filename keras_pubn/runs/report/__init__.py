"""A result in words, charts and a page."""
