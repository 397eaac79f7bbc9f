"""Rectified flow in two dimensions, where the paths can be seen."""
