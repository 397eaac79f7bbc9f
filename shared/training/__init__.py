"""The one trainer, for features and images alike."""
