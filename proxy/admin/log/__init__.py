"""Reading and changing what one session's log holds: its messages and blocks."""
