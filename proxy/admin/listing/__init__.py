"""What the list of sessions shows: a row for each, and totals over them."""
