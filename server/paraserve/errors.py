"""Failures that a user can act on. Each message names the cause and the way out."""

_QUOTED_CHARACTERS = 100


class ParaserveError(Exception):
    """Base class. `status` is the name of the gRPC status code that stands for the failure."""

    status = "INTERNAL"
    request_id = ""
    """From a client: the id under which the server logged the call."""

    @property
    def reason(self) -> str:
        """The message without a caller's own text, for the log."""
        before, quote, rest = str(self).partition("“")
        _, _, after = rest.rpartition("”")
        return f"{before}…{after}" if quote else before


class SetupError(ParaserveError):
    """A model, a device or an option cannot be used as given."""

    status = "FAILED_PRECONDITION"


class InvalidRequestError(ParaserveError):
    status = "INVALID_ARGUMENT"


class UnknownModelError(ParaserveError):
    status = "NOT_FOUND"


class OverloadedError(ParaserveError):
    status = "RESOURCE_EXHAUSTED"


class TooLargeError(ParaserveError):
    """Unlike an overload, this is no use retrying."""

    status = "OUT_OF_RANGE"


class UnauthenticatedError(ParaserveError):
    status = "UNAUTHENTICATED"


class ForbiddenError(ParaserveError):
    status = "PERMISSION_DENIED"


class IdleError(ParaserveError):
    status = "DEADLINE_EXCEEDED"


class UnavailableError(ParaserveError):
    status = "UNAVAILABLE"


class InferenceError(ParaserveError):
    """The model could not be run."""


class StateLostError(InferenceError):
    """A batch of chunks failed when its streams' state may already have moved on."""


class NotFiniteError(InferenceError):
    def __init__(
        self, message: str = "The model's output is not finite; try --precision fp32."
    ) -> None:
        super().__init__(message)


def quoted(text: str) -> str:
    """A caller's own text in a message: short, on one line, and marked so that no log has it."""
    return f"“{repr(text[:_QUOTED_CHARACTERS])[1:-1]}”"


def check_size(what: str, size: int, maximum: int) -> None:
    if size > maximum:
        raise InvalidRequestError(f"A request may have up to {maximum:,} {what}, not {size:,}.")
