"""What the tests share with the programs that they start. It needs neither pytest nor numpy."""

import contextlib
import os
import random
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import kvactor

ROOT = Path(__file__).parents[2]
BLOCK = 64
LAYERS = 4
TIMEOUT = 30
"""Seconds after which a wait counts as a hang."""

_OPERATIONS = 8


def start(**tables):
    config = {
        "memory": {"size": "8MiB"},
        "timeouts": dict.fromkeys(["match", "load", "save"], f"{TIMEOUT}s"),
        "limits": {"queued_operations": _OPERATIONS},
    }
    return kvactor.Runtime(config | tables, standalone=True)


def open_cache(runtime, size_bytes=BLOCK, layers=LAYERS, **spec):
    parts = [kvactor.Part("kv", size_bytes, layers)]
    return runtime.open(**{"model": "m", "dtype": "u8", "block_tokens": 4, "parts": parts} | spec)


def data(blocks, size_bytes=BLOCK):
    return random.Random(blocks).randbytes(blocks * size_bytes)


def loaded(cache, keys, size_bytes=BLOCK, **options):
    into = bytearray(len(keys) * size_bytes)
    cache.load(keys, into, **options).wait()
    return into


def run_callbacks(cache):
    """Returns once the callbacks that were due have run."""
    done = threading.Event()
    cache.flush().then(lambda _: done.set())
    assert done.wait(TIMEOUT)


class Dam:
    """Until it is opened, new operations wait in the queue, and no callback runs.

    It stops the completion thread, and uses up the limit with callbacks that wait behind that.
    """

    def __init__(self, cache):
        stopped = threading.Event()
        self._opened = opened = threading.Event()
        flush = cache.flush()
        flush.wait()
        flush.then(lambda _: (stopped.set(), opened.wait()))
        assert stopped.wait(TIMEOUT)
        for _ in range(_OPERATIONS):
            flush.then(lambda _: None)

    def open(self):
        self._opened.set()


@contextlib.contextmanager
def no_preemption():
    """Other threads get the GIL only when this one gives it up."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(10 * TIMEOUT)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def python(*arguments, cwd=None):
    """Runs a fresh interpreter that finds this module, and the same kvactor."""
    environment = {name: value for name, value in os.environ.items() if "KVACTOR_" not in name}
    folders = Path(kvactor.__file__).parents[1], Path(__file__).parent
    environment["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    return subprocess.run(
        [sys.executable, "-B", "-W", "ignore::DeprecationWarning", *arguments],
        cwd=cwd,
        env=environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


def output_of(*pieces):
    """The lines that a program prints. It must succeed, with nothing on stderr."""
    prelude = "import os, signal, sys, threading, kvactor, rig\n"
    result = python("-c", prelude + "\n".join(map(textwrap.dedent, pieces)))
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout.splitlines()
