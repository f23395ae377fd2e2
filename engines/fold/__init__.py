"""Folds: what old messages established, as versioned carriers, and what remains to do."""
