"""Errors that a user can act on. Each message names the bad value and the remedy."""


class MaskSDMError(Exception):
    """The input is invalid. Every entry point shows the message to the user unchanged."""


class NotFoundError(MaskSDMError):
    """The requested model, stack, species or job does not exist."""


class TooLargeError(MaskSDMError):
    """The input exceeds a documented limit.

    Attributes:
        details: Machine-readable fields that let a client submit the request in another way.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.details: dict[str, object] = {}


class BusyError(MaskSDMError):
    """A queue is full. The same request may succeed later."""


class RetryableError(MaskSDMError):
    """A valid task failed for a transient reason, such as an unreachable worker."""


class StorageError(MaskSDMError):
    """A result cannot be written, for example because of a full disk or a missing permission."""
