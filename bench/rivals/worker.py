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


class Worker:
    def __init__(self) -> None:
        self.servers = Servers()

    def start(self, module_name: str, setup: Setup, folder: Path, disk: Path) -> str:
        """Gives the system's version."""
        bare_bytes = memory_bytes([os.getpid()])
        module = importlib.import_module(module_name)
        self.engine = Engine(module.Adapter(setup, self.servers, folder, disk), bare_bytes)
        return str(module.version())

    def serve(self, harness: Connection) -> None:
        while True:
            step, arguments = harness.recv()
            try:
                call = self.start if step == "start" else getattr(self.engine, step)
                harness.send((call(*arguments), None))
            except Exception as error:
                traceback.print_exc()
                harness.send((None, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(EOFError, OSError):
        Worker().serve(Connection(descriptor))
    # The harness has gone without ending this group of processes.
    os.killpg(os.getpid(), signal.SIGKILL)
