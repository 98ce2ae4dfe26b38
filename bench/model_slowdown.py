"""How much a running model is slowed by kvactor's copies, and by the pinning of its pool.

The model is the norms and matrix products of Llama-3-8B's 32 layers in bf16, with random weights.
As in a serving engine, a prefill step is launched kernel by kernel, a decode step replays a CUDA
graph, and the host waits for each step. Quiet and disturbed steps take turns. The pool is
the engine's own, and then that of a keeper in another process.
"""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import kvactor

TARGET = 1.02
LAYERS, HIDDEN, ATTENTION, INTERMEDIATE = 32, 4096, 6144, 14_336
PREFILL_TOKENS, DECODE_TOKENS = 2048, 32
PREFIX_BYTES = 2**29
POOL = "8GiB"
WINDOW_S = 0.3
"""How long the model runs for one sample."""
COPIES = 64
"""Of a prefix each, which keep the fastest link busy for longer than a sample."""

Step = Callable[[], object]
Start = Callable[[], kvactor.Runtime]
Disturbance = contextlib.AbstractContextManager[None]


class Row(NamedTuple):
    name: str
    quiet_step_ms: float
    slowdown: float
    longest_step_ms: float


class Model:
    def __init__(self) -> None:
        shapes = [(ATTENTION, HIDDEN), (HIDDEN, HIDDEN), (2 * INTERMEDIATE, HIDDEN)]
        shapes.append((HIDDEN, INTERMEDIATE))
        self._layers = [[_random(*shape) / 128 for shape in shapes] for _ in range(LAYERS)]

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        for project, mix, widen, narrow in self._layers:
            queries = (functional.rms_norm(state, [HIDDEN]) @ project.T)[:, :HIDDEN]
            state = state + queries @ mix.T
            gate, up = (functional.rms_norm(state, [HIDDEN]) @ widen.T).chunk(2, dim=1)
            state = state + (functional.silu(gate) * up) @ narrow.T
        return state

    def steps(self) -> dict[str, Step]:
        prompt, batch = _random(PREFILL_TOKENS, HIDDEN), _random(DECODE_TOKENS, HIDDEN)
        self.forward(batch)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.forward(batch)
        # The graph reads the batch, so its step has to keep that alive.
        return {"prefill": lambda: self.forward(prompt), "decode": lambda: (graph.replay(), batch)}


class Prefix:
    """Half a GiB of shuffled pages on the GPU, which is saved once."""

    def __init__(self, runtime: kvactor.Runtime, segment_bytes: int) -> None:
        self._blocks = PREFIX_BYTES // (LAYERS * segment_bytes)
        layers = [_random(self._blocks, segment_bytes // 2) for _ in range(LAYERS)]
        layout = kvactor.PagedLayout(layers)
        part = kvactor.Part("kv", layout.page_bytes, LAYERS)
        self._cache = runtime.open(model="slowdown", dtype="bf16", block_tokens=16, parts=[part])
        self._pages = layout.select(torch.randperm(self._blocks).tolist())
        self._first_keys = itertools.count(0, self._blocks)
        self._keys: list[int] = []
        self.save().wait()

    def save(self) -> kvactor.Operation[kvactor.Report]:
        first = next(self._first_keys)
        self._keys = list(range(first, first + self._blocks))
        return self._cache.save(self._keys, self._pages, after=kvactor.After())

    def load(self) -> kvactor.Operation[kvactor.Report]:
        return self._cache.load(self._keys, self._pages, after=kvactor.After())


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def start(**tables: Any) -> kvactor.Runtime:
    timeouts = dict.fromkeys(["load", "save", "peer", "join"], "60s")
    config = {"memory": {"size": POOL}, "timeouts": timeouts} | tables
    return kvactor.Runtime(config, standalone=True)


@contextlib.contextmanager
def keeper() -> Iterator[Start]:
    """Runs `kvactor serve`. Gives a function that starts an engine without a pool beside it."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = {"name": "slowdown", "folder": folder}
        file = Path(folder, "keeper.json")
        file.write_text(json.dumps({"cluster": cluster, "memory": {"size": POOL}}))
        command = [sys.executable, "-m", "kvactor", "serve", "--config", str(file)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                if not (process.stdout and process.stdout.readline().startswith("ready")):
                    raise RuntimeError("the keeper did not start")
                yield lambda: start(cluster=cluster, memory={"size": 0})
            finally:
                process.kill()


def seconds_of_steps(step: Step, window_s: float) -> list[float]:
    times = [time.perf_counter()]
    while times[-1] - times[0] < window_s:
        step()
        torch.cuda.current_stream().synchronize()
        times.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(times)]


@contextlib.contextmanager
def copying(copy: Callable[[], kvactor.Operation[kvactor.Report]]) -> Iterator[None]:
    operations = [copy() for _ in range(COPIES)]
    yield
    if all(operation.ready() for operation in operations):
        raise RuntimeError("the copies ended before the model's steps")
    for operation in operations:
        operation.wait()


@contextlib.contextmanager
def pinning(runtime: kvactor.Runtime) -> Iterator[None]:
    """The first copy of a runtime that was not prepared begins to pin the pool that it uses."""
    part = kvactor.Part("kv", 2 * HIDDEN)
    cache = runtime.open(model="first", dtype="bf16", block_tokens=16, parts=[part])
    cache.save([1], _random(1, HIDDEN)).wait()
    yield
    runtime.close()


def measure(name: str, step: Step, disturbances: list[Disturbance], window_s: float) -> Row:
    ratios, quiet, disturbed = [], [], []
    seconds_of_steps(step, window_s)
    for disturbance in disturbances:
        before = seconds_of_steps(step, window_s)
        with disturbance:
            during = seconds_of_steps(step, window_s)
        ratios.append(statistics.mean(during) / statistics.mean(before))
        quiet += before
        disturbed += during
    return Row(name, 1e3 * statistics.mean(quiet), statistics.median(ratios), 1e3 * max(disturbed))


def measure_pool(start_engine: Start, steps: dict[str, Step], rounds: int) -> Iterator[Row]:
    unpinned = {name: start_engine() for name in steps}
    with start_engine() as runtime:
        runtime.prepare_gpu(0)
        for segment_kib in (64, 8):
            prefix = Prefix(runtime, segment_kib * 1024)
            for (verb, copy), (name, step) in itertools.product(
                {"loads": prefix.load, "saves": prefix.save}.items(), steps.items()
            ):
                title = f"{name} during {verb} of {segment_kib} KiB segments"
                yield measure(title, step, [copying(copy) for _ in range(rounds)], WINDOW_S)
    for name, step in steps.items():
        yield measure(f"{name} during pinning", step, [pinning(unpinned[name])], rounds * WINDOW_S)


def run(rounds: int) -> Iterator[Row]:
    steps = Model().steps()
    yield from measure_pool(start, steps, rounds)
    with keeper() as start_engine:
        for row in measure_pool(start_engine, steps, rounds):
            yield row._replace(name=f"{row.name}, with a keeper")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="samples for each row")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("it takes at least one round")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    report: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "target": TARGET}
    if options.json:
        print(json.dumps(report | {"rows": [row._asdict() for row in run(options.rounds)]}))
        return
    print(f"{report['gpu']}, median of {options.rounds}; the target is a slowdown under {TARGET}")
    print(f"{'':58}{'quiet step':>13}{'slowdown':>10}{'longest step':>15}")
    for name, quiet_ms, slowdown, longest_ms in run(options.rounds):
        print(f"{name:58}{quiet_ms:10.2f} ms{slowdown:10.3f}{longest_ms:12.2f} ms")


if __name__ == "__main__":
    main()
