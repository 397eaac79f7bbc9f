"""Comparisons for translators of whole scenes."""
