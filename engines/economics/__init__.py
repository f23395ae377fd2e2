"""What a view costs, when a rewrite pays, and what it saved."""
