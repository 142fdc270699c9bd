"""The one error that the library raises on purpose."""


class VaelError(ValueError):
    """A mistake in a program, a file or a setting. The message names the cause."""
