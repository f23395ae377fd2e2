"""One reader for each program whose logs can be replayed."""
