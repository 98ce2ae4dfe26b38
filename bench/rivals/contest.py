"""Starts a worker for each system, and gives them their turns."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from .isolation import worker_environment
from .processes import TIMEOUT_SECONDS
from .results import Absent
from .store import Setup
from .systems import System, Work

T = TypeVar("T")


class Failure(Exception):
    pass


def in_turn(entrants: Sequence[T], round_number: int) -> list[T]:
    """The order flips with each round, and starts one further on with every second one."""
    first = round_number // 2 % max(len(entrants), 1)
    order = [*entrants[first:], *entrants[:first]]
    return order[::-1] if round_number % 2 else order


class Contender:
    """A worker with its servers: a process group, whose crash or hang harms no other."""

    def __init__(self, system: System, setup: Setup, disk_parent: Path) -> None:
        self._spins = system.spins
        self._folder = Path(tempfile.mkdtemp(prefix="kvactor-rivals-"))
        self._disk = Path(tempfile.mkdtemp(prefix="kvactor-rivals-", dir=disk_parent))
        self._line, far_end = multiprocessing.Pipe()
        with far_end, (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "rivals.worker", str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far_end.fileno()],
                env=worker_environment(),
                # A stopped group in this session gets SIGHUP if the harness is killed.
                process_group=0,
            )
        self.send("start", system.name, setup, self._folder, self._disk)

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def send(self, step: str, *arguments: object) -> None:
        if self._spins:
            self._signal(signal.SIGCONT)
        with contextlib.suppress(OSError):  # `receive` reports it.
            self._line.send((step, arguments))

    def receive(self) -> Any:
        try:
            if not self._line.poll(TIMEOUT_SECONDS + 10):
                raise Failure(f"no answer for {TIMEOUT_SECONDS} s")
            result, error = self._line.recv()
        except (EOFError, OSError):
            raise Failure("its process died") from None
        if error:
            raise Failure(error)
        if self._spins:
            self._signal(signal.SIGSTOP)
        return result

    def last_words(self) -> str:
        return "\n".join((self._folder / "log").read_text(errors="replace").splitlines()[-20:])

    def end(self) -> None:
        # The worker has not been reaped, so its id cannot have become another group's.
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._line.close()
        for pattern in (f"lmcache*_{self._process.pid}", f"lmcache_kv_{self._process.pid}_*"):
            for segment in Path("/dev/shm").glob(pattern):
                segment.unlink(missing_ok=True)
        for folder in (self._folder, self._disk):
            shutil.rmtree(folder, ignore_errors=True)


class Contest:
    """The systems that can do some work in one place. One that fails is out until `start`."""

    def __init__(self, systems: Sequence[System], setup: Setup, work: Work, disk: Path) -> None:
        self._setup, self._work, self._disk = setup, work, disk
        self._systems = systems
        self._running: dict[str, Contender] = {}
        self._failures: dict[str, str] = {}
        self.versions: dict[str, str] = {}

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].end()

    def able(self, work: Work) -> list[str]:
        """Those that are running, and can do it."""
        able = (system for system in self._systems if not system.cannot(self._setup.place, work))
        return [system.name for system in able if system.name in self._running]

    def absent(self, work: Work) -> dict[str, Absent]:
        absent = {name: Absent(reason, failed=True) for name, reason in self._failures.items()}
        for system in self._systems:
            if reason := system.cannot(self._setup.place, work):
                absent[system.name] = Absent(reason, failed=False)
        return absent

    def start(self) -> None:
        """Starts those that are not running, all at once."""
        self._failures.clear()
        new = [
            system
            for system in self._systems
            if system.name not in self._running and not system.cannot(self._setup.place, self._work)
        ]
        for system in new:
            self._running[system.name] = Contender(system, self._setup, self._disk)
        for system in new:
            self.versions |= self._answer(system.name)

    def _answer(self, name: str) -> dict[str, Any]:
        """Gives its answer by its name, or nothing if it has failed."""
        try:
            return {name: self._running[name].receive()}
        except Failure as failure:
            contender = self._running.pop(name)
            self._failures[name] = str(failure)
            print(f"{name} failed: {failure}\n{contender.last_words()}", file=sys.stderr)
            contender.end()
            return {}

    def ask(self, names: Sequence[str], step: str, *arguments: object) -> dict[str, Any]:
        """Runs a step of `Engine` in one after another. Gives the results of those that succeed."""
        results: dict[str, Any] = {}
        for name in names:
            if name in self._running:
                self._running[name].send(step, *arguments)
                results |= self._answer(name)
        return results
