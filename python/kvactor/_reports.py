"""The results of operations."""

import enum
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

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


class Tier(enum.IntEnum):
    """The nearest place that has a part. `MEMORY` and `DISK` are on this host."""

    NONE = 0
    MEMORY = 1
    DISK = 2
    PEER = 3
    STORE = 4


@dataclass(frozen=True)
class Inspection:
    """Two are equal if their `parts` and `states` are. The lists of lists are made on first use."""

    parts: list[str]
    states: list[list[PartState]]
    """For each key, the state of each of `parts`."""
    tiers: list[list[Tier]] = field(default_factory=list, compare=False)
    """For each key, the tier of each of `parts`."""
    block_tiers: bytes = field(default=b"", compare=False)
    """For each key, the farthest tier of the parts asked about, or 0 if one is not stored."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in ("states", "tiers"):
                raise AttributeError(f"'Inspection' object has no attribute {name!r}")
            kind, flat, width = vars(self)["_packed"][name]
            rows = [list(map(kind, flat[at : at + width])) for at in range(0, len(flat), width)]
            return vars(self).setdefault(name, rows)


@dataclass(frozen=True, slots=True)
class Flushed:
    dropped_parts: int
    """Parts that left the cache before the disk had them, since the cache's last flush."""


@dataclass(frozen=True, slots=True)
class Epoch:
    counter: int
    """It starts at 0, and each `reset` raises it."""


def inspection_of(fields: tuple[list[str], bytes, bytes, bytes]) -> Inspection:
    parts, states, tiers, block_tiers = fields
    width = len(parts) or 1
    packed = {"states": (PartState, states, width), "tiers": (Tier, tiers, width)}
    inspection = object.__new__(Inspection)
    vars(inspection).update(parts=parts, block_tiers=block_tiers, _packed=packed)
    return inspection
