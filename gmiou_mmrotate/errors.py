"""The errors that users see."""


class GmiouError(Exception):
    """A fault in the user's input or set-up. Its message is one line that says what to do."""


class UnknownFormatError(GmiouError):
    """Labels of a kind that we do not read. A conversion adds the list of those that we do."""
