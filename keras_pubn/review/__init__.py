"""A review: its rows and record, what to ask, audits, the stop, sheets and the page."""
