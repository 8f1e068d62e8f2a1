"""What lowers a residual. Nothing here knows a kind of problem."""
