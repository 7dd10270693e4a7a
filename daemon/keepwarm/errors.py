"""The one error that users see."""


class KeepwarmError(Exception):
    """Shown as a single line with a non-zero exit, so the message names the cause and the remedy."""
