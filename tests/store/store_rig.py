"""Stores as they look from outside kvactor, and nodes that use them."""

import contextlib
import json
import os
import random
import subprocess
import time

from seaweed import BUCKET

import kvactor
from kvactor import Code

BLOCK = 64 << 10
BLOCKS = "kvactor-2/blocks"
TIMEOUT = 60
"""Seconds after which a wait counts as a hang."""
TIMEOUTS = dict.fromkeys(["match", "load", "save", "flush", "join", "peer"], f"{TIMEOUT}s")


class S3Store:
    def __init__(self, server, prefix):
        self._server, self._prefix = server, f"{prefix}/"
        self.url = f"s3://{BUCKET}/{prefix}"

    def sizes(self, folder=BLOCKS):
        found = self._server.sizes(self._prefix + folder)
        return {key.removeprefix(self._prefix): size for key, size in found.items()}

    def read(self, key):
        return self._server.read(self._prefix + key)

    def write(self, key, content):
        self._server.write(self._prefix + key, content)


class FolderStore:
    def __init__(self, root):
        self._root = root
        self.url = f"file://{root}"

    def sizes(self, folder=BLOCKS):
        files = (self._root / folder).glob("*")
        found = {}
        for path in files:
            # A node may erase an object between the listing and this look at it.
            with contextlib.suppress(FileNotFoundError):
                found[f"{folder}/{path.name}"] = path.stat().st_size
        return found

    def read(self, key):
        return (self._root / key).read_bytes()

    def write(self, key, content):
        (self._root / key).parent.mkdir(parents=True, exist_ok=True)
        (self._root / key).write_bytes(content)


class Node:
    """A runtime with one cache, in which a block's bytes follow from its key."""

    def __init__(self, block_bytes=BLOCK, **tables):
        config = {"memory": {"size": "64MiB"}, "timeouts": TIMEOUTS} | tables
        self.runtime = kvactor.Runtime(config, standalone=True)
        parts = [kvactor.Part("kv", block_bytes, 4)]
        self.cache = self.runtime.open(model="m", dtype="u8", block_tokens=16, parts=parts)
        self._block_bytes = block_bytes

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.runtime.close()

    def save(self, keys):
        self.cache.save(list(keys), b"".join(map(self._bytes_of, keys))).wait()

    def flush(self):
        assert self.cache.flush().wait().dropped_parts == 0

    def matched(self, keys):
        codes = self.cache.match(list(keys), "batch").wait().codes
        return [key for key, code in zip(keys, codes, strict=True) if code is Code.OK]

    def load(self, keys):
        """Each key's code. Every block that loads is checked."""
        size = self._block_bytes
        into = bytearray(len(keys) * size)
        try:
            codes = self.cache.load(list(keys), into).wait().codes
        except kvactor.Error as error:
            codes = error.report.codes
        for at, (key, code) in enumerate(zip(keys, codes, strict=True)):
            is_right = into[at * size : (at + 1) * size] == self._bytes_of(key)
            assert is_right or code is not Code.OK, f"block {key} has wrong bytes"
        return dict(zip(keys, codes, strict=True))

    def loaded(self, keys):
        return [key for key, code in self.load(keys).items() if code is Code.OK]

    def _bytes_of(self, key):
        return random.Random(key).randbytes(self._block_bytes)


def alone(store, **arguments):
    """A node that has nothing but a pool and the store's URL."""
    return Node(store={"url": store.url}, **arguments)


class Keepers:
    """`kvactor serve`, each in a cluster of its own and with a disk of its own."""

    def __init__(self, folder):
        self._folder = folder
        self._processes = {}

    def start(self, name, store):
        variables = {f"KVACTOR_TIMEOUTS_{key.upper()}": value for key, value in TIMEOUTS.items()}
        command = ["kvactor", "serve", "--json", "--name", name, "--store", store.url]
        command += ["--memory", "64MiB", "--disk", self._folder / f"{name}-disk"]
        self._processes[name] = process = subprocess.Popen(
            command, stdout=subprocess.PIPE, env=self._variables(name) | variables
        )
        assert json.loads(process.stdout.readline())["store"] == store.url

    def engine(self, name):
        """It has no pool, and knows nothing of the store."""
        return Node(memory={"size": 0}, cluster={"name": name, "folder": self._folder / name})

    def status(self, name, *flags):
        return run("status", "--name", name, *flags, env=self._variables(name)).stdout

    def stop(self, name):
        with self._processes.pop(name) as process:
            process.terminate()
            assert process.wait(TIMEOUT) == 0

    def kill(self):
        while self._processes:
            with self._processes.popitem()[1] as process:
                process.kill()

    def _variables(self, name):
        return os.environ | {"KVACTOR_CLUSTER_FOLDER": str(self._folder / name)}


def run(*arguments, **options):
    command = ["kvactor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)


def eventually(condition):
    """For what another cluster does, and nothing announces."""
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
