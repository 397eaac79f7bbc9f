"""What the kinds of translator have in common."""
