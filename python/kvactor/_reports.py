"""The results of operations."""

import enum
from dataclasses import dataclass
from functools import cached_property

from ._errors import Code


class Report:
    """What became of each block of a call."""

    def __init__(self, blocks: int, codes: bytes) -> None:
        # The extension sets these two itself, and does not call this.
        self.blocks = blocks
        """The blocks before the first miss or failure. For a sliding window, where it ends."""
        self._codes = codes

    @cached_property
    def codes(self) -> list[Code]:
        """One for each key."""
        return list(map(Code, self._codes))

    def count(self, code: Code) -> int:
        return self._codes.count(code)

    def __repr__(self) -> str:
        counts = {Code(code).name: self._codes.count(code) for code in sorted(set(self._codes))}
        return f"<Report blocks={self.blocks} {counts}>"


class PartState(enum.IntEnum):
    ABSENT = 0
    BEING_WRITTEN = 1
    STORED = 2


@dataclass(frozen=True, slots=True)
class Inspection:
    parts: list[str]
    states: list[list[PartState]]
    """For each key, the state of each of `parts`."""


@dataclass(frozen=True, slots=True)
class Flushed:
    dropped_parts: int
    """Parts that left the cache before the disk had them, since the cache's last flush."""


@dataclass(frozen=True, slots=True)
class Epoch:
    counter: int
    """It starts at 0, and each `reset` raises it."""


def inspection_of(fields: tuple[list[str], bytes]) -> Inspection:
    parts, flat = fields
    starts = range(0, len(flat), len(parts) or 1)
    return Inspection(parts, [list(map(PartState, flat[at : at + len(parts)])) for at in starts])
