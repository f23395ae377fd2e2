"""Search and retrieval of whatever the view leaves out."""
