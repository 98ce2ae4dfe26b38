"""The runtime of an engine's rank goes on through a cache's troubles."""

import contextlib
import itertools
import logging
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
import rig

import kvactor
from kvactor import _engine, _node
from kvactor._engine import check_credential, check_paths, engine_config

SPEC = kvactor.CacheSpec(
    model="m", dtype="u8", block_tokens=4, parts=(kvactor.Part("kv", rig.BLOCK),)
)
LONG_TIMEOUTS = dict.fromkeys(["join", "peer"], f"{rig.TIMEOUT}s")


@pytest.fixture
def start(monkeypatch, caplog):
    monkeypatch.setattr(_node, "_RETRY_S", 0.01)
    caplog.set_level(logging.INFO)
    nodes = []

    def start(cluster=(), **tables):
        timeouts = dict.fromkeys(["match", "load", "save"], f"{rig.TIMEOUT}s")
        given = {"memory": {"size": "8MiB"}, "timeouts": timeouts | tables.pop("timeouts", {})}
        given |= {"cluster": {"folder": folder, **dict(cluster)}, **tables}
        nodes.append(_node.Node(engine_config(given, "test"), logging.getLogger("engine")))
        nodes[-1].open(SPEC)
        return nodes[-1]

    with tempfile.TemporaryDirectory() as folder:
        yield start
        for node in nodes:
            node.close()


def test_a_held_disk_is_taken_once_it_is_free(start, tmp_path, caplog):
    disk = {"path": str(tmp_path), "size": "16MiB"}
    with rig.start(disk=disk) as orphan:
        cache = _node._open(orphan, SPEC)
        cache.save([1], rig.data(1)).wait()
        cache.flush().wait()

        node = start(disk=disk)
        node.cache(SPEC).save([2], rig.data(1)).wait()
        assert node.cache(SPEC).match([1, 2], "batch").wait().count(kvactor.Code.OK) == 1
        assert "serves without its disk" in caplog.text
    assert node.is_fully_started.wait(rig.TIMEOUT)
    assert rig.loaded(node.cache(SPEC), [1]) == rig.data(1)
    assert caplog.text.count("serves without") == 1


def test_a_runtime_that_cannot_start_is_started_later(start, monkeypatch, caplog):
    def refuse(*_, **__):
        raise kvactor.Error(kvactor.Status(kvactor.Code.OUT_OF_RESOURCES, "no threads are left"))

    with monkeypatch.context() as patch:
        patch.setattr(_node, "Runtime", refuse)
        node = start()
        assert node.cache(SPEC) is None
    assert "without a cache, and keeps trying: no threads are left" in caplog.text
    assert node.is_fully_started.wait(rig.TIMEOUT)
    assert node.cache(SPEC).save([1], rig.data(1)).wait().blocks == 1


def test_it_serves_while_its_fixed_leader_is_down(start):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        leader = {"leader": f"127.0.0.1:{silent.getsockname()[1]}"}
        node = start(leader, timeouts={"join": "1ms"})
        assert not node.runtime.statistics().cluster.has_leader
        node.cache(SPEC).save([1], rig.data(1)).wait()
        assert rig.loaded(node.cache(SPEC), [1]) == rig.data(1)


def test_a_block_that_is_larger_than_the_pool_is_a_mistake(start):
    huge = kvactor.CacheSpec(
        model="m", dtype="u8", block_tokens=4, parts=(kvactor.Part("kv", 1 << 30),)
    )
    with pytest.raises(kvactor.Error, match="pool"):
        start().open(huge)


def test_a_good_start_is_one_line(start, tmp_path, caplog):
    start({"name": "prod"}, disk={"path": str(tmp_path), "size": "1GiB"}).announce()
    assert caplog.messages == [
        f"kvactor: pool 8 MiB, disk 1.0 GiB in {tmp_path}, cluster prod (nodes: 1), "
        "0 blocks found on its disk"
    ]


@pytest.mark.parametrize(
    ("network", "words"), [("untrusted", "over TLS (cluster.network"), ("trusted", "plain TCP")]
)
def test_the_line_names_the_path_between_hosts(start, caplog, network, words):
    start({"listen": "127.0.0.1:0", "network": network}).announce()
    assert words in caplog.messages[-1]


def test_the_line_counts_the_blocks_that_the_disk_has_kept(start, tmp_path, caplog):
    disk = {"path": str(tmp_path), "size": "1GiB"}
    first = start(disk=disk)
    first.cache(SPEC).save([1, 2, 3], rig.data(1) * 3).wait()
    first.cache(SPEC).flush().wait()
    first.close()
    start(disk=disk).announce()
    assert caplog.messages[-1].endswith(", 3 blocks found on its disk")


@pytest.mark.parametrize("is_one_run", [False, True])
def test_only_a_cluster_that_can_start_again_leaves_records(is_one_run, tmp_path):
    with tempfile.TemporaryDirectory() as folder:
        tables = {"cluster": {"folder": folder}, "disk": {"path": tmp_path, "size": "16MiB"}}
        config = engine_config(tables | {"memory": {"size": "8MiB"}}, "id", is_one_run=is_one_run)
        with kvactor.Runtime(config, standalone=True) as runtime:
            cache = runtime.open(model="m", dtype="u8", block_tokens=4, parts=SPEC.parts)
            cache.reset(timeout=rig.TIMEOUT).wait()
        for place in (Path(folder), tmp_path):
            assert any(place.glob("cluster-*")) != is_one_run


def test_a_passing_trouble_with_a_gpu_leaves_the_cache_on(start, caplog, monkeypatch):
    def refuse(_index):
        raise kvactor.Error(kvactor.Status(kvactor.Code.CUDA_HOST_REGISTER_ERROR, "out of memory"))

    node = start()
    monkeypatch.setattr(node.runtime, "prepare_gpu", refuse)
    node.prepare_gpu(0)
    assert caplog.messages == ["kvactor: GPU 0 is not ready yet: out of memory"]
    assert node.cache(SPEC) is not None


def test_a_gpu_that_cannot_be_used_is_said_once_and_costs_only_the_cache(start, caplog):
    node = start()
    node.prepare_gpu(1000)
    node.announce()
    (message,) = caplog.messages
    assert "without a cache, as GPU 1000 cannot be used" in message
    assert "CUDA" in message or "there is no GPU 1000" in message
    assert (node.runtime, node.cache(SPEC)) == (None, None)


def test_mistakes_in_paths_are_found_without_a_runtime(tmp_path):
    check_paths(engine_config({"disk": {"path": tmp_path / "new/kv"}}, "test"))
    assert not (tmp_path / "new").exists()
    (file := tmp_path / "file").write_text("no key")
    with pytest.raises(kvactor.InvalidInput, match=r"disk\.path .* is no folder"):
        check_paths(engine_config({"disk": {"path": file / "kv"}}, "test"))
    for credential in (file, tmp_path / "missing"):
        with pytest.raises(kvactor.InvalidInput, match=r"cluster\.credential"):
            check_paths(engine_config({"cluster": {"credential": credential}}, "test"))
    assert rig.python("-m", "kvactor", "keygen", tmp_path / "good.pem").returncode == 0
    check_paths(engine_config({"cluster": {"credential": tmp_path / "good.pem"}}, "test"))


def test_a_host_without_threads_stops_no_engine(start, monkeypatch):
    def refuse(*_, **__):
        raise kvactor.Error(kvactor.Status(kvactor.Code.OUT_OF_RESOURCES, "no threads are left"))

    def no_thread(_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(_node, "Runtime", refuse)
        patch.setattr(threading.Thread, "start", no_thread)
        node = start()
        assert node.cache(SPEC) is None
    assert any(
        node.is_fully_started.wait(0.01) or node.cache(SPEC) for _ in range(100 * rig.TIMEOUT)
    )


def test_a_pool_that_does_not_fit_yet_is_said_once(start, monkeypatch, caplog):
    tries = itertools.count()

    def crowded(*arguments, **options):
        if (taken := next(tries)) < 3:
            status = kvactor.Status(kvactor.Code.OUT_OF_RESOURCES, f"others have {taken} GiB")
            raise kvactor.Error(status)
        return kvactor.Runtime(*arguments, **options)

    monkeypatch.setattr(_node, "Runtime", crowded)
    assert start().is_fully_started.wait(rig.TIMEOUT)
    assert caplog.text.count("serves without") == 1


@contextlib.contextmanager
def reserved_address():
    """Nobody listens there, and only a server that is told of it can take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_a_credential_that_the_leader_refuses_is_found_before_a_node_starts(tmp_path, monkeypatch):
    def check(name):
        cluster = {"leader": address, "credential": tmp_path / name}
        check_credential(engine_config({"cluster": cluster, "timeouts": LONG_TIMEOUTS}, "test"))

    for name in ("good", "bad", "early"):
        assert rig.python("-m", "kvactor", "keygen", tmp_path / name).returncode == 0
    with reserved_address() as address:
        check("early")
        monkeypatch.setattr(_engine, "_PROBE_JOIN", LONG_TIMEOUTS["join"])
        leader = {"listen": address, "credential": tmp_path / "good"}
        with rig.start(cluster=leader, timeouts=LONG_TIMEOUTS):
            check("good")
            with pytest.raises(kvactor.InvalidInput, match=r"cluster\.credential"):
                check("bad")


@pytest.fixture
def etcd_addresses():
    with reserved_address() as for_clients, reserved_address() as for_peers:
        yield for_clients, for_peers


@pytest.fixture
def etcd(tmp_path, etcd_addresses):
    """The address of an etcd that takes only TLS clients with the file `etcd.pem`."""
    for name in ("etcd", "stranger"):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
        command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        command += f" -keyout {name}.key -out {name}.crt"
        subprocess.run(command.split(), cwd=tmp_path, capture_output=True, check=True)
        both = [(tmp_path / f"{name}.{kind}").read_text() for kind in ("key", "crt")]
        (tmp_path / f"{name}.pem").write_text("".join(both))
    address, peer = etcd_addresses
    command = ["etcd", "--data-dir=data", f"--listen-peer-urls=http://{peer}"]
    command += [f"--{kind}-client-urls=https://{address}" for kind in ("listen", "advertise")]
    command += ["--cert-file=etcd.crt", "--key-file=etcd.key", "--trusted-ca-file=etcd.crt"]
    command += ["--client-cert-auth", f"--initial-advertise-peer-urls=http://{peer}"]
    command += [f"--initial-cluster=default=http://{peer}"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("serving client" in line for line in server.stderr)
            yield address
        finally:
            server.kill()


@pytest.mark.skipif(shutil.which("etcd") is None, reason="etcd is not installed")
def test_credentials_that_etcd_or_its_leader_refuses_are_found_early(etcd, tmp_path, monkeypatch):
    def cluster(credential, etcd_credential):
        files = {"credential": credential, "etcd_credential": etcd_credential}
        paths = {key: tmp_path / f"{name}.pem" for key, name in files.items()}
        return {"name": "prod", "etcd": [etcd], "listen": "127.0.0.1:0", **paths}

    def check(*names):
        config = engine_config({"cluster": cluster(*names), "timeouts": LONG_TIMEOUTS}, "test")
        check_paths(config)
        check_credential(config)

    for name in ("good", "bad", "early"):
        assert rig.python("-m", "kvactor", "keygen", tmp_path / f"{name}.pem").returncode == 0
    check("early", "etcd")  # Nobody leads yet, which is no mistake.
    monkeypatch.setattr(_engine, "_PROBE_JOIN", LONG_TIMEOUTS["join"])
    for name in ("stranger", "missing"):
        with pytest.raises(kvactor.InvalidInput, match=r"^cluster\.etcd_credential"):
            check("good", name)
    with rig.start(cluster=cluster("good", "etcd"), timeouts=LONG_TIMEOUTS):
        check("good", "etcd")
        with pytest.raises(kvactor.InvalidInput, match=r"^cluster\.credential"):
            check("bad", "etcd")
