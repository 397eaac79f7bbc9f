"""The watch on later images: which domain each is from, if any, and whether a batch has drifted."""
