"""Reference solutions, scores and figures."""
