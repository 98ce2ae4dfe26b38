"""Where snippets run: a folder with the files that they name, and no way beyond loopback."""

import contextlib
import os
import re
import select
import socket
import subprocess
from pathlib import Path

import pages

BUILD = Path(os.environ.get("BUILD_DIR", pages.ROOT / "build/release"))
PROGRAM = BUILD / "bin/kvactor"
TIMEOUT = 120
"""Seconds after which a wait counts as a hang."""

_SIZES = ("--memory", "--disk-size", "--file-storage-size")
_FOLDERS = ("--disk", "--file-storage")
_ADDRESSES = ("--listen", "--leader", "--http")


def _free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.trace = pages.block_in("docs/command-line.md#traces", "json").text
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("KVACTOR_")
        }
        # A cluster that this user runs under the same name is not to be joined.
        self.cluster_folder = str(folder / "cluster")
        for name in ("conversation_trace.jsonl", "synthetic_trace.jsonl", "trace.jsonl"):
            (folder / name).write_text(self.trace)
        (folder / "kvactor.toml").write_text('[memory]\nsize = "64MiB"\n')

    def run(self, *words, stdin="", status=0, variables=None):
        result = subprocess.run(
            words,
            cwd=self.folder,
            env=self.environment | (variables or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert result.returncode == status, f"{words}\n{result.stdout}{result.stderr}"
        return result

    def _cluster_variables(self, arguments):
        """A folder without a cluster is refused."""
        joins = {"--name", "--listen", "--leader"} & set(arguments)
        return {"KVACTOR_CLUSTER_FOLDER": self.cluster_folder} if joins else {}

    def kvactor(self, *arguments, **options):
        options.setdefault("variables", self._cluster_variables(arguments))
        return self.run(PROGRAM, *arguments, **options)

    def check_configuration(self, text):
        (self.folder / "snippet").write_text(text)
        assert self.kvactor("config", "snippet").stderr == ""

    def localised(self, arguments):
        """The same flags, with small sizes, folders in the sandbox and addresses on loopback."""
        assert "--etcd" not in arguments
        local = list(arguments)
        for index, flag in enumerate(arguments[:-1], 1):
            if flag in _SIZES and local[index] != "0":
                local[index] = "64MiB"
            elif flag in _FOLDERS:
                local[index] = flag.lstrip("-")
            elif flag in _ADDRESSES:
                local[index] = _free_address()
            elif flag == "--credential" and not (self.folder / local[index]).exists():
                self.kvactor("keygen", local[index])
        for word in local:
            assert not re.search(r"^/|=|(?<!^127\.0\.0\.1):\d", word), f"{word} is not local"
        return local

    @contextlib.contextmanager
    def serving(self, *arguments):
        """Runs `kvactor serve`, and gives the line that says it is ready."""
        with subprocess.Popen(
            [PROGRAM, "serve", *arguments],
            cwd=self.folder,
            env=self.environment | self._cluster_variables(arguments),
            stdout=subprocess.PIPE,
            text=True,
        ) as node:
            try:
                assert select.select([node.stdout], [], [], TIMEOUT)[0], "serve is not ready"
                line = node.stdout.readline()
                assert line, "serve has failed"
                yield line
                node.terminate()
                assert node.wait(TIMEOUT) == 0
            finally:
                node.kill()
