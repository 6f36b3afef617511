"""What a check of a model can find."""

from dataclasses import dataclass, field
from enum import StrEnum


class Kind(StrEnum):
    NEVER_RUNS = "never-runs"
    FIXED_SIZE = "fixed-size"
    SOME_SIZES = "some-sizes"
    HISTORY = "history"
    PADDING = "padding"
    NEIGHBOURS = "neighbours"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    node: str = ""
    dimension: str = ""
    rule: str = ""
    """The sizes of `dimension` that work."""
    shapes: dict[str, list[int]] = field(default_factory=dict)
    """Those of the node's inputs where it fails."""


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was tried, and what could not be."""
