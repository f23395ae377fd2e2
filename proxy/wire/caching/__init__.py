"""What a request says of the provider's prompt cache, and the marks that a view needs."""
