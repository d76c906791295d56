"""Rows as training sees them: their roles, their splits and their stored features."""
