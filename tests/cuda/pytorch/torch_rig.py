"""Paged KV memory on the first GPU, and the places that its blocks are kept in."""

import contextlib
import json
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import kvactor

LAYERS = 4
TIMEOUT = 60
"""Seconds after which a wait counts as a hang."""
LONG_KERNEL_CYCLES = 200_000_000
"""About a tenth of a second."""
PLACES = ["pool", "keeper", "disk"]

_TIMEOUTS = dict.fromkeys(["match", "load", "save", "flush", "peer", "join"], f"{TIMEOUT}s")


class Engine:
    """Each layer is a tensor of random bits, with K and V first and the pages second."""

    def __init__(self, pages, run_bytes, dtype=torch.bfloat16):
        shape = (2, pages, run_bytes)
        self.bits = [
            torch.randint(256, shape, dtype=torch.uint8, device="cuda") for _ in range(LAYERS)
        ]
        self.layout = kvactor.PagedLayout([layer.view(dtype) for layer in self.bits], axis=1)

    def open(self, runtime):
        part = kvactor.Part("kv", self.layout.page_bytes, LAYERS)
        return runtime.open(model="m", dtype="bits", block_tokens=16, parts=[part])

    def read(self, page_ids):
        """A copy of these pages, made on the current stream."""
        return torch.stack([layer[:, list(page_ids)] for layer in self.bits])


def start(**tables):
    config = {"memory": {"size": "256MiB"}, "timeouts": _TIMEOUTS} | tables
    return kvactor.Runtime(config, standalone=True)


@contextlib.contextmanager
def keeper(folder):
    """Runs `kvactor serve`. Gives its process, and the tables of an engine that has no pool."""
    cluster = {"name": "gpu", "folder": str(folder)}
    file = folder / "keeper.json"
    file.write_text(
        json.dumps({"cluster": cluster, "memory": {"size": "512MiB"}, "timeouts": _TIMEOUTS})
    )
    command = [sys.executable, "-m", "kvactor", "serve", "--config", file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("ready")
            yield process, {"cluster": cluster, "memory": {"size": 0}}
        finally:
            process.kill()


@contextlib.contextmanager
def place(name: str, folder: Path) -> Iterator[dict[str, Any]]:
    """Gives the tables of an engine that keeps its blocks in one of `PLACES`."""
    if name == "keeper":
        with keeper(folder) as (_, tables):
            yield tables
    else:
        yield {"disk": {"path": str(folder / "kv"), "size": "4GiB"}} if name == "disk" else {}


def run_program(source):
    """In a fresh interpreter, which has imported torch, kvactor and this module."""
    prelude = "import ctypes, os, sys, torch, kvactor, torch_rig\n"
    return subprocess.run(
        [sys.executable, "-B", "-c", prelude + textwrap.dedent(source)],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
