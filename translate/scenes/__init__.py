"""Translation of whole scenes: a local flow on patch tokens, and a renderer that sees the photo."""
