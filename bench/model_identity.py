"""Times how long the engines' plug-ins take to know a model's weights, on a start and a restart."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from kvactor._identity.checkpoint import ModelLocation, weights_of

_SETTLING_S = 2.1
"""A file that has just been written is not remembered."""


def write_model(folder: Path, size_bytes: int, shards: int) -> list[Path]:
    noise = os.urandom(1 << 20)
    files = [folder / f"model-{shard}.safetensors" for shard in range(shards)]
    for file in files:
        header = json.dumps({f"{file.stem}.{tensor}": {} for tensor in range(100)}).encode()
        with file.open("wb") as output:
            output.write(len(header).to_bytes(8, "little") + header)
            for _ in range(size_bytes // shards // len(noise)):
                output.write(noise)
            output.flush()
            os.fsync(output.fileno())
    return files


def drop_from_page_cache(files: list[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_to_know(model: Path, digests: Path) -> float:
    os.environ["XDG_CACHE_HOME"] = str(digests)
    began = time.perf_counter()
    if why_unknown := weights_of(ModelLocation(str(model), time.time_ns())).why_unknown:
        raise SystemExit(why_unknown)
    return time.perf_counter() - began


def seconds_to_read(files: list[Path]) -> float:
    buffer = bytearray(1 << 20)
    began = time.perf_counter()
    for file in files:
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibibytes", type=int, default=4, help="the size of the weights")
    parser.add_argument("--shards", type=int, default=4, help="how many files they are in")
    parser.add_argument("--folder", help="where to write them; by default the temporary folder")
    options = parser.parse_args()
    if options.gibibytes < 1 or options.shards < 1:
        parser.error("--gibibytes and --shards are at least 1")
    size_bytes = options.gibibytes << 30
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        (model := Path(name, "model")).mkdir()
        files = write_model(model, size_bytes, options.shards)
        time.sleep(_SETTLING_S)
        began = time.process_time()
        rows = {"first start, files in memory": seconds_to_know(model, Path(name, "warm"))}
        rows["the same, in CPU time"] = time.process_time() - began
        drop_from_page_cache(files)
        rows["first start, files on disk"] = seconds_to_know(model, Path(name, "cold"))
        drop_from_page_cache(files)
        rows["a plain read from disk"] = seconds_to_read(files)
        for row, seconds in rows.items():
            print(f"{row}: {seconds:.2f} s, {size_bytes / seconds / 1e9:.1f} GB/s")
        drop_from_page_cache(files)
        print(f"restart: {seconds_to_know(model, Path(name, 'cold')) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
