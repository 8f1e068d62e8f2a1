"""Text in, a checked problem out."""
