"""From files and Python objects to rows. `open` picks the reader."""
