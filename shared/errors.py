"""The error that commands show without a traceback."""


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and, where known, the fix."""
