"""What a fit is given: feature matrices, their projections, and the source classifier."""
