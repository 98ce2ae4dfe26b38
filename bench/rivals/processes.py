"""Servers on loopback, and what processes cost."""

import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 120


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(done: Callable[[], object], what: str, pause_seconds: float = 0.02) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {TIMEOUT_SECONDS} s for {what}")
        time.sleep(pause_seconds)


def flags(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


class Servers:
    """The processes that one store has started. They stay in its worker's process group."""

    def __init__(self) -> None:
        self._started: list[subprocess.Popen[bytes]] = []

    def start(
        self,
        command: Iterable[object],
        ready: Callable[[], object],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        words = [str(word) for word in command]
        server = subprocess.Popen(words, env=environment)
        self._started.append(server)
        wait_until(lambda: server.poll() is not None or ready(), words[0])
        if server.returncode is not None:
            raise RuntimeError(f"{Path(words[0]).name} ended with status {server.returncode}")

    @property
    def pids(self) -> list[int]:
        return [server.pid for server in self._started]


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of all their threads, to the nanosecond. /proc counts only hundredths."""
    # The clock's id is what clock_getcpuclockid gives on Linux.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def wait_until_quiet(
    pids: list[int], window_seconds: float, limit_seconds: float, cores: float = 0.1
) -> None:
    """Until they take less than that many `cores` for one window."""
    deadline = time.monotonic() + limit_seconds
    while time.monotonic() < deadline:
        before = cpu_seconds(pids)
        time.sleep(window_seconds)
        if cpu_seconds(pids) - before < window_seconds * cores:
            return


def memory_bytes(pids: Iterable[int]) -> int:
    """Their anonymous and shared memory, with each shared page counted once. Code is left out."""
    total_kib = 0
    for pid in pids:
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(("Pss_Anon:", "Pss_Shmem:")):
                total_kib += int(line.split()[1])
    return total_kib << 10
