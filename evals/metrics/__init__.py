"""Measures of images: how real a set looks, and how like its input each output is."""
