"""What the page allows. Its footer states these limits."""

UPLOAD_MEGABYTES = 30
MEGAPIXELS = 65
STEPS = 100
WAITING = 16
"""Requests that may wait their turn."""
FILE_HOURS = 1
"""How long uploads are kept."""
