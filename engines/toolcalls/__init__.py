"""What a tool call did, whichever agent made it."""
