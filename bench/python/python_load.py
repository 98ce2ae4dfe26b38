"""Loads a long prefix from Python and from C++, in turn and into the same shuffled pages.

Each side has a runtime of its own, in this process. Every byte of every load is checked.
"""

import argparse
import ctypes
import math
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from rivals.pages import SHAPES, Ids, Pages, Shape, WrongAnswer
from rivals.processes import wait_until_quiet

import kvactor

TARGET = 0.95
MIN_PAIRS = 15
PREFIX_TOKENS = 8192


def checked(pages: Pages, load: Callable[[Ids], float], seed: int) -> float:
    """The seconds of one load into wiped and newly shuffled pages."""
    pages.wipe()
    ids = pages.shuffled(seed)
    if (seconds := load(ids)) < 0:
        sys.exit("the C++ side could not load the prefix")
    pages.check(0, ids)
    return seconds


def open_baseline(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.baseline_start.argtypes = ctypes.c_uint64, pointer, ctypes.c_uint32, size, pointer, size
    library.baseline_start.restype = pointer
    library.baseline_load.argtypes = pointer, pointer
    library.baseline_load.restype = ctypes.c_double
    library.baseline_stop.argtypes = (pointer,)
    library.baseline_stop.restype = None
    return library


def measure(library: ctypes.CDLL, shape: Shape, blocks: int, pairs: int) -> list[list[float]]:
    """Python's seconds, and C++'s."""
    pages = Pages(np.empty((shape.layers, blocks, shape.layer_bytes // 8), np.uint64))
    source = pages.shuffled(0)
    pages.fill(0, source)
    pool_bytes = pages.layers.nbytes * 5 // 4 + (64 << 20)
    memory = pages.layers.ctypes.data, shape.layers, shape.layer_bytes
    baseline = library.baseline_start(pool_bytes, *memory, source.ctypes.data, blocks)
    if baseline is None:
        sys.exit("the C++ side could not save the prefix")
    with kvactor.Runtime(memory={"size": pool_bytes}, standalone=True) as runtime:
        part = kvactor.Part("tp0", shape.block_bytes, shape.layers)
        cache = runtime.open(model="bench", dtype="bf16", block_tokens=16, parts=[part])
        layout = kvactor.PagedLayout(list(pages.layers))
        keys = [block.to_bytes(16) for block in range(blocks)]
        cache.save(keys, layout.select(source), timeout=math.inf).wait()

        def from_python(ids: Ids) -> float:
            begun = time.perf_counter()
            cache.load(keys, layout.select(ids), timeout=math.inf).wait()
            return time.perf_counter() - begun

        def from_cpp(ids: Ids) -> float:
            return float(library.baseline_load(baseline, ids.ctypes.data))

        # The pools are faulted in behind the scenes.
        wait_until_quiet([os.getpid()], 0.1, 60, cores=0.01)
        seconds: list[list[float]] = [[], []]
        for turn in range(pairs + 1):
            for side in (turn % 2, 1 - turn % 2):
                seconds[side].append(
                    checked(pages, (from_python, from_cpp)[side], 1 + 2 * turn + side)
                )
    library.baseline_stop(baseline)
    return [samples[1:] for samples in seconds]  # The first pair only warms up.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="the path of libkvactor_python_baseline.so")
    parser.add_argument("--pairs", type=int, default=MIN_PAIRS, help=f"at least {MIN_PAIRS}")
    parser.add_argument("--scale", type=float, default=1, help=f"times {PREFIX_TOKENS} tokens")
    arguments = parser.parse_args()
    if arguments.pairs < MIN_PAIRS or not 0 < arguments.scale < math.inf:
        parser.error(f"--pairs is at least {MIN_PAIRS}, and --scale is above 0")
    try:
        library = open_baseline(arguments.baseline)
    except (OSError, AttributeError) as error:
        parser.error(str(error))

    print(f"Medians of {arguments.pairs} pairs. The target for the ratio is {TARGET}.")
    print(f"{'model':16} {'MiB':>5} {'Python GB/s':>12} {'C++ GB/s':>9}  ratio  quartiles  range")
    for shape in SHAPES.values():
        blocks = max(round(arguments.scale * PREFIX_TOKENS / shape.block_tokens), 1)
        size_bytes = blocks * shape.block_bytes
        python, cpp = measure(library, shape, blocks, arguments.pairs)
        ratios = [theirs / ours for ours, theirs in zip(python, cpp, strict=True)]
        low, ratio, high = statistics.quantiles(ratios)
        speeds = [size_bytes / statistics.median(seconds) / 1e9 for seconds in (python, cpp)]
        print(
            f"{shape.model:16} {size_bytes >> 20:5} {speeds[0]:12.2f} {speeds[1]:9.2f}"
            f"  {ratio:.3f}  {low:.2f}-{high:.2f}  {min(ratios):.2f}-{max(ratios):.2f}"
            f"  {'met' if ratio >= TARGET else 'missed'}",
            flush=True,
        )


if __name__ == "__main__":
    try:
        main()
    except WrongAnswer as error:
        sys.exit(str(error))
