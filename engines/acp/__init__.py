"""Active Context Pruning: the model chooses what to compress, and writes the summary."""
