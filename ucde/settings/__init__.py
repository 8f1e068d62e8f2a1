"""What a user can set, checked and with its defaults. Nothing here imports a numerical library."""
