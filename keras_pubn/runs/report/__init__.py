"""A run's result for people: sentences for the terminal, and report.html."""
