"""What probes are told."""

from enum import IntEnum

_UNREADY_SECONDS, _UNHEALTHY_SECONDS = 5, 20


class Health(IntEnum):
    UNREADY = 0
    READY = 1
    UNHEALTHY = 2

    @classmethod
    def after_stall(cls, seconds: float) -> "Health":
        if seconds >= _UNHEALTHY_SECONDS:
            return cls.UNHEALTHY
        return cls.UNREADY if seconds >= _UNREADY_SECONDS else cls.READY
