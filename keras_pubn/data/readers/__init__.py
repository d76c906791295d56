"""From files and Python objects to rows. Start with `open`, which picks the reader."""
