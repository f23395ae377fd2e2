"""`foldline run`: one agent, pointed at a private proxy for as long as it runs."""
