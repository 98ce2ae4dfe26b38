"""Who takes part, and what each cannot do. Their adapters are in stores/."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from .store import Place


class Work(enum.Enum):
    LOAD = enum.auto()
    SAVE = enum.auto()
    MATCH = enum.auto()


@dataclass(frozen=True)
class System:
    name: str
    """In lower case, it names a module of stores/, with `Adapter`, a `Store`, and `version()`."""
    gaps: Mapping[Place | Work | tuple[Place, Work], str] = field(default_factory=dict)
    """What it cannot run, and why."""
    spins: bool = False
    """It polls while idle, so it is stopped during the others' turns."""

    def cannot(self, place: Place, work: Work) -> str | None:
        return self.gaps.get(place) or self.gaps.get(work) or self.gaps.get((place, work))


NO_CPU_CONNECTOR = "its in-process engine needs a GPU: it has no CPU connector"
PLAIN_TEXT = "its TCP transport does not encrypt"

KVACTOR = System("kvactor")
RIVALS = (
    System(
        "Mooncake",
        {
            (Place.DISK, Work.SAVE): "it writes to disk on a timer of whole seconds, with no flush",
            Place.TLS: PLAIN_TEXT,
        },
    ),
    System(
        "NIXL",
        {Work.MATCH: "it only moves bytes, and has no keys to match", Place.TLS: PLAIN_TEXT},
        spins=True,
    ),
    System(
        "LMCache",
        {
            (Place.LOCAL, Work.LOAD): NO_CPU_CONNECTOR,
            (Place.LOCAL, Work.SAVE): NO_CPU_CONNECTOR,
            Place.TLS: "its multiprocess server does not encrypt",
        },
    ),
    System(
        "Redis",
        {
            Place.LOCAL: "it is a server, and cannot be embedded",
            Place.DISK: "it serves only from memory",
        },
    ),
)
