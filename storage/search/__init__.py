"""Full-text search of what is stored."""
