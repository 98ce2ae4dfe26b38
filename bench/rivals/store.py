"""What every system's adapter offers."""

import abc
import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from .pages import CHUNK_TOKENS, Ids, Memory, Shape, aligned, paged
from .processes import Servers

Keys = TypeVar("Keys")

# The most loads that any workload has in flight.
CALLERS = 8


class Place(enum.StrEnum):
    """Where the blocks are kept, as the engine sees it."""

    LOCAL = "in-process"
    HOST = "across processes"
    TCP = "over TCP"
    TLS = "over TLS"
    DISK = "on disk"

    @property
    def is_remote(self) -> bool:
        return self in (Place.TCP, Place.TLS)


@dataclass(frozen=True)
class Setup:
    place: Place
    engine_bytes: int
    """The most that any shape's pages take."""
    capacity_bytes: int
    chunk_tokens: int = CHUNK_TOKENS
    """Every prefix is a multiple of this."""


class Store(abc.ABC, Generic[Keys]):
    """One system in one place. Calls block until done, and raise unless every block succeeded.

    Up to `CALLERS` threads may load at once, and one more may match.
    """

    def __init__(self, setup: Setup, servers: Servers, folder: Path, disk: Path) -> None:
        """`folder` is for sockets and settings, and `disk` for blocks. Both are private."""
        self.setup = setup
        self.servers = servers
        self.folder = folder
        self.disk = disk
        self.memory = self.allocate(setup.engine_bytes)
        self.start()

    def allocate(self, size_bytes: int) -> Memory:
        """The engine's memory, for a system whose fastest path needs its own kind."""
        return aligned(size_bytes)

    @abc.abstractmethod
    def start(self) -> None: ...

    def attach(self, shape: Shape, pages: int) -> Memory:
        """Turns to another model, and gives the engine's pages for it. The store is empty."""
        self.shape = shape
        self.layers = paged(self.memory, shape, pages)
        self.describe()
        return self.layers

    @abc.abstractmethod
    def describe(self) -> None:
        """Prepares all that an engine could prepare once for `self.layers`."""

    @abc.abstractmethod
    def keys(self, prefix: int, blocks: int) -> Keys:
        """Names a prefix in the system's own way. It is not timed."""

    @abc.abstractmethod
    def save(self, keys: Keys, ids: Ids) -> None:
        """Until the blocks can be loaded. On disk, until they are durable."""

    @abc.abstractmethod
    def load(self, keys: Keys, ids: Ids) -> None: ...

    @abc.abstractmethod
    def match(self, keys: Keys) -> int:
        """How many leading blocks it has."""

    @abc.abstractmethod
    def clear(self, saved: list[Keys]) -> None:
        """Drops those prefixes, which are all that it has."""

    def leave_on_disk(self, keys: Keys) -> None:
        """Drops the copy in the system's own memory, if it keeps one."""
        return

    def confirm_place(self, loaded_blocks: int) -> None:
        """Raises if the system can tell that the last loads came from somewhere else."""
        return


def text_keys(shape: Shape, prefix: int, blocks: int) -> list[str]:
    """As long as kvactor's 16 bytes, which is shorter than any engine's own."""
    return [f"{shape.layers:02x}{prefix:07x}{block:07x}" for block in range(blocks)]
