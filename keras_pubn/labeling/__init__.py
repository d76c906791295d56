"""Review rounds: which rows to ask about, what was answered, what is left and when to stop."""
