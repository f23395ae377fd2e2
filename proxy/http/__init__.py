"""The server, its routes, and the connection to the client."""
