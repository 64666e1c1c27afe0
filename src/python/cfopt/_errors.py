"""What cfopt raises and warns."""


class Error(RuntimeError):
    """cfopt could not do what was asked. The message gives the cause and the remedy."""


class Refused(Error):
    """The program is valid, but cannot be transformed without changing what it computes."""


class Unsettled(Refused):
    """The call changes the form of the model's state, which one stored graph cannot hold."""

    def __init__(self, message: str, counter: object = None) -> None:
        super().__init__(message)
        self.counter = counter  # If the cause is a number that only gets another value: where that lies.


class LoweringWarning(UserWarning):
    """Part of a program stays as it was, since it cannot be lowered faithfully."""


class SampleError(Exception):
    """From the extension to _capture/raising.py: the sample that failed, its error's class name, and the text."""
