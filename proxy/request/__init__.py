"""One request, from its body to its reply, with no transport in it."""
