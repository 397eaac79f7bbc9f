"""Translation by a flow on the pixels themselves, for small images and for the paper's recipe."""
