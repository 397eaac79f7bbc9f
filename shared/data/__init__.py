"""Everything that reads users' files: images, labelled domains, datasets and cached features."""
