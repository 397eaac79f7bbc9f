"""From a file's bytes to 8-bit sRGB, within a memory budget."""

VERSION = 3
"""Part of every cache key. Raise it whenever some file comes to give other pixels."""


class Unsupported(ValueError):
    """The file may be sound, but is past a limit or is not one picture. The message says which."""
