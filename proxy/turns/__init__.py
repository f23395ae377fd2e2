"""What each turn sent upstream: recording it in a few bytes, and writing it again."""
