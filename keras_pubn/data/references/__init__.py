"""References from literature databases: reading, matching, merging and writing them."""
