"""Realism, identity preservation and copying of a translator's outputs."""
