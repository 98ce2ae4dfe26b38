"""The `text` blocks: each is a diagram, or is compared with what the program or library does."""

import hashlib
import os
import re
import struct

import pages
import pytest
from sandbox import BUILD

import kvactor

DIAGRAMS = {
    "docs/architecture.md#processes",
    "docs/architecture.md#threads",
    "docs/architecture.md#one-load",
    "docs/architecture.md#the-shared-index",
    "docs/architecture.md#the-cluster",
    "docs/architecture.md#the-store",
    "docs/architecture.md#tairs-front-end",
    "docs/concepts.md#one-request",
}


def miss_and_then_hit(text, box):
    """Builds the README's C++ program, and runs it twice in one folder."""
    box.run(
        os.environ.get("CXX", "c++"),
        *("-std=c++20", "-Wall", "-Werror", "-I", pages.ROOT / "include", "-o", "hello"),
        *("-x", "c++", "-", "-L", BUILD / "lib", f"-Wl,-rpath,{BUILD / 'lib'}", "-lkvactor"),
        stdin=pages.block_in("README.md#in-c", "cpp").text,
    )
    # On a busy machine, the default timeouts could turn the hit into a miss.
    timeouts = {f"KVACTOR_TIMEOUTS_{call}": "60s" for call in ("MATCH", "LOAD", "SAVE")}
    first, second = (box.run("./hello", variables=timeouts).stdout for _ in range(2))
    assert first.startswith("0 of 4 ")
    assert second.startswith("4 of 4 ")
    assert first + second == text


def key_formula(text, _box):
    def link(data):
        return hashlib.sha256(data).digest()[:16]

    root, chain = (bytes.fromhex(tag) for tag in re.findall(r"link\(0x(..),", text))
    first = link(chain + link(root + b"salt") + struct.pack("<2q", 1, 2))
    second = link(chain + first + struct.pack("<2q", 3, 4))
    with kvactor.Runtime(memory={"size": "8MiB"}, standalone=True) as runtime:
        cache = runtime.open(model="m", dtype="u8", block_tokens=2, parts=[kvactor.Part("kv", 64)])
        assert list(cache.keys([1, 2, 3, 4, 5], salt="salt")) == [first, second]


def trace_error(text, box):
    lines = '{"hash_ids": [1]}\n' * 6 + '{"hash_ids": [1, "2"]}\n'
    (box.folder / "trace.jsonl").write_text(lines)
    assert box.kvactor("replay", "trace.jsonl", status=2).stderr == text


def configuration_errors(text, box):
    in_file, in_variable = text.splitlines()
    variables = {"KVACTOR_TIMEOUTS_LOAD": "200"}
    assert in_variable in box.kvactor("config", variables=variables, status=2).stderr
    (box.folder / "kvactor.toml").write_text('[memory]\nsiez = "1GiB"\n')
    assert in_file in box.kvactor("config", "kvactor.toml", status=2).stderr


def ready_line(text, box):
    with box.serving("--name", "prod", "--memory", "64MiB") as line:
        assert line.replace("MiB", "GiB") == text


def status_tables(text, box):
    def headings(output):
        return [table.splitlines()[0].split() for table in output.split("\n\n")[1:]]

    cluster = {"name": "default", "folder": box.cluster_folder}
    with kvactor.Runtime(memory={"size": "8MiB"}, cluster=cluster, standalone=True) as runtime:
        cache = runtime.open(model="m", dtype="u8", block_tokens=2, parts=[kvactor.Part("kv", 64)])
        cache.match([1]).wait(check=False)
        assert headings(box.kvactor("status", "--name", "default").stdout) == headings(text)


CHECKS = {
    "README.md#in-c": miss_and_then_hit,
    "docs/api.md#caches-parts-and-keys": key_formula,
    "docs/command-line.md#serve": ready_line,
    "docs/command-line.md#status": status_tables,
    "docs/command-line.md#traces": trace_error,
    "docs/configuration.md#errors-and-limits": configuration_errors,
}


@pytest.mark.parametrize(
    "block", [block for block in pages.blocks("text") if block.section not in DIAGRAMS], ids=str
)
def test_the_text_is_true(block, box):
    assert block.section in CHECKS, "add a check to CHECKS, or the section to DIAGRAMS"
    CHECKS[block.section](block.text, box)
