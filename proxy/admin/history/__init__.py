"""A session turn by turn: what was sent, what it cost, and what was left out."""
