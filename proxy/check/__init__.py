"""`foldline check`: a short scripted session on the user's own provider, and what it shows."""
