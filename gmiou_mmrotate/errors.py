"""The error that users see."""


class GmiouError(Exception):
    """A fault in the user's input or set-up. Its message is one line that says what to do."""
