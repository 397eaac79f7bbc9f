"""Fits and tests all that the adapter learns from data: its weighing, its confidence and its estimate."""
