"""The web demo and the two-dimensional toy."""
