"""The harness of ./dev bench rivals, with kvactor alone: no rival is installed for the tests."""

import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from rivals import chart, report
from rivals.contest import Contest, in_turn
from rivals.engine import Engine
from rivals.overload import Arrivals
from rivals.pages import SMALL, WrongAnswer
from rivals.processes import Servers
from rivals.results import Absent, Row, Unit
from rivals.store import Place, Setup
from rivals.stores.kvactor import Adapter
from rivals.systems import KVACTOR, System, Work
from rivals.tls_socket import BATCH_BYTES, TlsSocket, write_credential

BLOCKS = 8
SPEED = Unit("GB/s", more_is_better=True)


@pytest.fixture
def store(tmp_path):
    setup = Setup(Place.LOCAL, BLOCKS * SMALL.block_bytes, 8 << 20)
    store = Adapter(setup, Servers(), tmp_path, tmp_path)
    yield store
    store._runtime.close()


@pytest.fixture
def engine(store):
    engine = Engine(store)
    engine.attach(SMALL, BLOCKS)
    engine.save(0, BLOCKS)
    return engine


def test_a_true_load_is_timed(engine):
    assert engine.load(1).seconds > 0


@pytest.mark.parametrize("fault", ["nothing", "misplaced", "one bit"])
def test_a_wrong_load_is_caught(engine, store, fault):
    load = store.load

    def wrong(keys, ids):
        if fault != "nothing":
            load(keys, ids[::-1].copy() if fault == "misplaced" else ids)
        if fault == "one bit":
            store.layers[0, ids[-1], -1] ^= 1

    store.load = wrong
    with pytest.raises(WrongAnswer, match="wrong bytes"):
        engine.load(1)


def test_a_contest_goes_on_without_a_system_that_fails(tmp_path):
    setup = Setup(Place.LOCAL, BLOCKS * SMALL.block_bytes, 8 << 20)
    names = ["missing", "kvactor"]
    with closing(Contest([System("missing"), KVACTOR], setup, Work.LOAD, tmp_path)) as contest:
        contest.start()
        assert list(contest.versions) == contest.able(Work.LOAD) == ["kvactor"]
        assert "rivals.stores.missing" in contest.absent(Work.LOAD)["missing"].reason
        contest.ask(names, "attach", SMALL, BLOCKS)
        contest.ask(names, "save", 0, BLOCKS)
        assert list(contest.ask(names, "load", 1)) == ["kvactor"]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("place", [Place.TCP, Place.TLS])
def test_blocks_come_from_a_keeper_on_another_host(place, tmp_path):
    setup = Setup(place, BLOCKS * SMALL.block_bytes, 8 << 20)
    with closing(Contest([KVACTOR], setup, Work.LOAD, tmp_path)) as contest:
        contest.start()
        contest.ask(["kvactor"], "attach", SMALL, BLOCKS)
        contest.ask(["kvactor"], "save", 0, BLOCKS)
        assert list(contest.ask(["kvactor"], "load", 1)) == ["kvactor"], contest.absent(Work.LOAD)


def test_the_tls_client_presents_its_certificate_and_fills_every_buffer(tmp_path):
    write_credential(credential := tmp_path / "both.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(credential)
    context.load_verify_locations(credential)
    context.verify_mode = ssl.CERT_REQUIRED
    sent = [b"head", bytes(range(256)) * (BATCH_BYTES // 100), b"tail"]
    size_bytes = sum(map(len, sent))

    def echo(connection):
        with context.wrap_socket(connection, server_side=True) as tls, tls.makefile("rb") as file:
            tls.sendall(b"+" + file.read(size_bytes))
            return tls.version()

    near, far = socket.socketpair()
    with ThreadPoolExecutor() as threads, near:
        server = threads.submit(echo, far)
        client = TlsSocket(near, credential)
        assert client.sendmsg(sent) == size_bytes
        assert client.recv(1) == b"+"
        received = [bytearray(len(each)) for each in sent]
        assert client.recvmsg_into(received, 0, socket.MSG_WAITALL)[0] == size_bytes
        assert (received, server.result()) == (sent, "TLSv1.3")
        with pytest.raises(ConnectionError):
            client.recv(1)


def test_a_row_is_judged_against_its_best_rival():
    row = Row("g", "n", SPEED, {"kvactor": [4, 8], "slow": [1, 2], "fast": [8, 16]}, {})
    assert (row.ratio.rival, row.ratio.median, row.verdict) == ("fast", 0.5, "missed")
    assert Row("g", "n", Unit("ms"), row.samples, {}).ratio.rival == "slow"


@pytest.mark.parametrize(
    ("limit", "cell"),
    [
        ("large", "1: missed; 2.00 against large: met |"),
        (30, "1: missed; 0.75 against 30 MiB: missed |"),
        ("not run", "1: missed |"),
    ],
)
def test_a_row_with_a_limit_is_judged_against_that_too(limit, cell):
    samples = {"kvactor": [40], "small": [10], "large": [80]}
    row = Row("g", "n", Unit("MiB"), samples, {}, limit=limit)
    assert report.markdown([row], list(samples)).endswith(cell)


def test_a_rival_that_failed_leaves_a_win_open_and_says_why():
    row = Row("a<b", "n", SPEED, {"kvactor": [4], "x": [1]}, {"y": Absent("it died", True)})
    assert row.verdict == "open"
    assert "y: it died" in report.markdown([row], ["kvactor", "x", "y"])
    assert "a rival failed" in "".join(ElementTree.fromstring(chart.svg([row])).itertext())


def test_everybody_goes_first_equally_often():
    assert sorted(in_turn("abc", number)[0] for number in range(6)) == list("aabbcc")


def test_requests_that_find_no_caller_are_turned_away():
    arrivals = Arrivals(per_second=4, start=0, seconds=1)
    assert [arrivals.claim(now) for now in (0, 0, 0.6, 0.6)] == [0, 0.25, 0.75, None]
