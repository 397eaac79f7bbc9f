"""The adapters: scikit-learn estimators that move features and leave the classifier as it is."""
