"""Loads a prefix that only the store has, beside parallel plain GETs of the same objects.

The server is SeaweedFS on loopback. Each load is by a new runtime, and every byte is checked. The
GETs are curl's, which discards the bytes, and the fastest of several degrees of parallelism counts.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rivals.pages import SHAPES, Pages, Shape, WrongAnswer, aligned, paged
from rivals.processes import wait_until_quiet
from seaweed import BUCKET, Seaweed

import kvactor

TARGET = 0.8
PARALLELISM = (2, 4, 16)


class Prefix:
    """One prefix in the store, and the two ways to read it."""

    def __init__(self, server: Seaweed, shape: Shape, size_bytes: int) -> None:
        self._server, self._shape = server, shape
        blocks = shape.blocks_in(size_bytes)
        self.size_bytes = blocks * shape.block_bytes
        self._pages = Pages(paged(aligned(self.size_bytes), shape, blocks))
        self._layout = kvactor.PagedLayout(list(self._pages.layers))
        self._keys = list(range(1, blocks + 1))
        source = self._pages.shuffled(0)
        self._pages.fill(0, source)
        with self._open() as (_, cache):
            cache.save(self._keys, self._layout.select(source), timeout=math.inf).wait()
            if cache.flush(timeout=math.inf).wait().dropped_parts:
                raise WrongAnswer("some blocks never reached the store")
        self._objects = server.sizes(f"{shape.model}/kvactor-2/blocks")

    @contextmanager
    def _open(self) -> Iterator[tuple[kvactor.Runtime, kvactor.Cache]]:
        shape = self._shape
        memory = {"size": self.size_bytes * 5 // 4 + (64 << 20)}
        store = {"url": f"s3://{BUCKET}/{shape.model}"}
        with kvactor.Runtime(memory=memory, store=store, standalone=True) as runtime:
            part = kvactor.Part("tp0", shape.block_bytes, shape.layers)
            yield runtime, runtime.open(model="bench", dtype="bf16", block_tokens=16, parts=[part])

    def _settle(self) -> None:
        """A pool is faulted in behind the scenes, and the server collects its garbage."""
        wait_until_quiet([os.getpid(), self._server.pid], 0.05, 10)

    def load(self, seed: int) -> tuple[float, int]:
        """Bytes per second, and the GETs that the server has counted since the runtime's start."""
        self._pages.wipe()
        ids = self._pages.shuffled(seed)
        before = self._server.requests("GET")
        with self._open() as (runtime, cache):
            self._settle()
            begun = time.perf_counter()
            cache.load(self._keys, self._layout.select(ids), timeout=math.inf).wait()
            seconds = time.perf_counter() - begun
            if runtime.statistics().hits.store != len(self._keys):
                raise WrongAnswer("not every block came from the store")
        self._pages.check(0, ids)
        return self.size_bytes / seconds, self._server.requests("GET") - before

    def get(self, parallelism: int) -> float:
        """Bytes per second, without the time that curl takes to start."""
        command = [*self._server.curl(), "--parallel", "--parallel-immediate"]
        command += ["--parallel-max", str(parallelism)]
        start_seconds = _seconds_of([*command, "--version"])
        for key in self._objects:
            command += ["--output", os.devnull, f"{self._server.endpoint}/{BUCKET}/{key}"]
        self._settle()
        return sum(self._objects.values()) / (_seconds_of(command) - start_seconds)


def _seconds_of(command: list[str]) -> float:
    begun = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - begun


def measure(prefix: Prefix, rounds: int) -> dict[str, float]:
    loads, requests = [], []
    gets: dict[int, list[float]] = {parallelism: [] for parallelism in PARALLELISM}
    prefix.get(PARALLELISM[-1])  # It only warms the server up.
    for seed in range(1, rounds + 1):
        speed, count = prefix.load(seed)
        loads.append(speed)
        requests.append(count)
        for parallelism, speeds in gets.items():
            speeds.append(prefix.get(parallelism))
    best = max(gets, key=lambda parallelism: statistics.median(gets[parallelism]))
    ratios = [ours / theirs for ours, theirs in zip(loads, gets[best], strict=True)]
    return {
        "bytes": prefix.size_bytes,
        "load_bytes_per_second": statistics.median(loads),
        "get_bytes_per_second": statistics.median(gets[best]),
        "parallel_gets": best,
        "ratio": statistics.median(ratios),
        "lowest_ratio": min(ratios),
        "highest_ratio": max(ratios),
        "requests": max(requests),
    }


def line_of(model: str, row: dict[str, float]) -> str:
    mebibytes = row["bytes"] / 2**20
    is_met = row["ratio"] >= TARGET and row["requests"] <= mebibytes / 4
    return (
        f"{model:16} {mebibytes:5.0f} {row['load_bytes_per_second'] / 1e9:10.2f}"
        f" {row['get_bytes_per_second'] / 1e9:9.2f} {row['parallel_gets']:8}"
        f"   {row['ratio']:.2f}  {row['lowest_ratio']:.2f}-{row['highest_ratio']:.2f}"
        f" {row['requests']:9} {mebibytes / row['requests']:9.1f}  {'met' if is_met else 'missed'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument("--scale", type=float, default=1, help="times 512 MiB")
    parser.add_argument("--model", choices=SHAPES, action="append", help="default: all")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.scale < math.inf:
        parser.error("--rounds is at least 1, and --scale is above 0")

    rows = {}
    with tempfile.TemporaryDirectory(prefix="kvactor-") as folder, Seaweed(Path(folder)) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(server.variables())
        if not arguments.json:
            print(f"Medians of {arguments.rounds} rounds. The targets: {TARGET}, and 4 MiB each.")
            print(
                f"{'model':16} {'MiB':>5} {'load GB/s':>10} {'GET GB/s':>9} {'at once':>8}"
                f"  ratio  {'range':9} {'requests':>9} {'MiB each':>9}"
            )
        for model in arguments.model or SHAPES:
            size_bytes = round(arguments.scale * (512 << 20))
            rows[model] = measure(Prefix(server, SHAPES[model], size_bytes), arguments.rounds)
            if not arguments.json:
                print(line_of(model, rows[model]), flush=True)
    if arguments.json:
        print(json.dumps(rows))


if __name__ == "__main__":
    try:
        main()
    except WrongAnswer as error:
        sys.exit(str(error))
