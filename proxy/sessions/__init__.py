"""The sessions in memory, kept level with the store."""
