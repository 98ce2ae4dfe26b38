"""The process in which one system runs. It answers each request with a result or an error."""

import contextlib
import importlib
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from .engine import Engine
from .processes import Servers, memory_bytes
from .store import Setup


def start(name: str, setup: Setup, folder: Path, disk: Path) -> tuple[Engine, str]:
    """Gives an engine for the system of that name, and the system's version."""
    bare_bytes = memory_bytes([os.getpid()])
    module = importlib.import_module(f"rivals.stores.{name.lower()}")
    return Engine(module.Adapter(setup, Servers(), folder, disk), bare_bytes), module.version()


def serve(harness: Connection) -> None:
    while True:
        step, arguments = harness.recv()
        try:
            if step == "start":
                engine, result = start(*arguments)
            else:
                result = getattr(engine, step)(*arguments)
            harness.send((result, None))
        except Exception as error:
            traceback.print_exc()
            harness.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(EOFError, OSError):
        serve(Connection(descriptor))
    # The harness has gone without ending this group of processes.
    os.killpg(os.getpid(), signal.SIGKILL)
