"""The web page: `python -m demos.app`. Each tab has one module."""
