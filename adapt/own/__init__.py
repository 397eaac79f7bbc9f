"""The user's own model: read, cut at its last linear layer, checked, and stored without its code."""
