"""A runtime's counts. include/kvactor/statistics.hpp explains each."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Hits:
    memory: int
    disk: int
    peer: int
    peer_memory: int = 0
    peer_disk: int = 0
    store: int = 0


@dataclass(frozen=True, slots=True)
class Disk:
    used_bytes: int
    read_bytes: int
    gds_read_bytes: int
    written_bytes: int
    spills_waiting: int
    spills_written: int
    spills_failed: int
    spills_dropped: int
    checksum_failures: int
    io_errors: int
    uses_io_uring: bool
    uses_direct_io: bool
    parts_found: int
    spills_declined: int = 0
    parts_rewritten: int = 0
    disks_in_use: int = 0


@dataclass(frozen=True, slots=True)
class Cluster:
    is_leader: bool
    has_leader: bool
    nodes: int
    mapped_bytes: int
    received_bytes: int
    sent_bytes: int
    checksum_failures: int


@dataclass(frozen=True, slots=True)
class Memory:
    retained_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Store:
    is_usable: bool = False
    used_bytes: int = 0
    parts: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    requests: int = 0
    errors: int = 0
    checksum_failures: int = 0
    uploads_waiting: int = 0
    uploads_written: int = 0
    uploads_failed: int = 0
    uploads_dropped: int = 0


@dataclass(frozen=True, slots=True)
class Statistics:
    """What a runtime has done since it started."""

    hits: Hits
    disk: Disk
    cluster: Cluster
    memory: Memory = Memory()
    store: Store = Store()
