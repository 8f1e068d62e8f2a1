"""What makes conditions hold for all weights."""
