"""Following a history that the client leaves to the server, and refers to by ids."""
