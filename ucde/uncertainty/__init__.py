"""The second stage: one file per method."""
