"""Ways to shorten a view that several engines share."""
