"""The bucket on the real server, and what happens when that is killed."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from store_rig import TIMEOUT, alone, eventually

import kvactor


def test_the_server_listens_only_on_loopback(server):
    own = set()
    for descriptor in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(descriptor))
    hosts = {
        fields[1].split(":")[0]
        for table in Path("/proc/net").glob("tcp*")
        for fields in map(str.split, table.read_text().splitlines()[1:])
        if fields[3] == "0A" and f"socket:[{fields[9]}]" in own
    }
    assert hosts == {"0100007F"}


def test_the_server_keeps_the_buckets_contract():
    result = subprocess.run(
        ["buckets_tests", "[real]"], capture_output=True, text=True, timeout=TIMEOUT
    )
    assert "All tests passed" in result.stdout, result.stdout


def test_a_server_that_is_killed_in_mid_write_gives_no_wrong_byte(server, s3):
    before, during = range(1, 9), range(101, 161)
    shape = {"block_bytes": 2 << 20, "memory": {"size": "256MiB"}}
    with alone(s3, **shape) as writer:
        writer.save(before)
        writer.flush()
        written_bytes = bytes_written_by(server.pid)
        writer.save(during)
        while bytes_written_by(server.pid) < written_bytes + (8 << 20):
            assert writer.runtime.statistics().store.errors == 0
        server.kill()
        try:
            with pytest.raises(kvactor.Error, match=s3.url):
                writer.cache.flush().wait()
            assert writer.loaded(during) == list(during)
            with alone(s3, **shape) as stranded:
                assert stranded.loaded(before) == []
        finally:
            server.start()

        with alone(s3, **shape) as reader:
            assert reader.loaded(before) == list(before)
            reader.load(during)
        eventually(lambda: writer.runtime.statistics().store.uploads_waiting == 0)
        writer.flush()
    with alone(s3, **shape) as reader:
        assert reader.loaded(during) == list(during)


def bytes_written_by(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0])
