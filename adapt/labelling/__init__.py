"""Guessing the target's labels, and deciding from label-free evidence whether to trust the guess."""
