"""Clusters that share a store, on S3 and in a folder."""

import json
import random

import pytest
from store_rig import BLOCK, BLOCKS, Node, alone, eventually

from kvactor import Code, Tier

KEYS = range(1, 201)


def test_a_fresh_cluster_hits_all_that_another_has_flushed(store, keepers):
    keepers.start("first", store)
    with keepers.engine("first") as engine:
        engine.save(KEYS)
        engine.flush()
    keepers.kill()

    keepers.start("second", store)
    with keepers.engine("second") as engine:
        assert engine.matched(KEYS) == list(KEYS)
        assert set(engine.cache.inspect(list(KEYS)).wait().block_tiers) == {Tier.STORE}
        assert engine.loaded(KEYS) == list(KEYS)
        assert engine.runtime.statistics().hits.store == len(KEYS)
        assert json.loads(keepers.status("second", "--json"))["hits"]["store"] == len(KEYS)
        assert "usable on 1 of 1 node," in keepers.status("second")


def test_a_keeper_that_is_stopped_finishes_its_uploads(store, keepers):
    keepers.start("first", store)
    with keepers.engine("first") as engine:
        engine.save(KEYS)
    keepers.stop("first")
    with alone(store) as reader:
        assert reader.loaded(KEYS) == list(KEYS)


def test_removals_and_resets_hold_in_another_cluster(store, keepers):
    gone, kept = KEYS[:50], list(KEYS[50:])
    for name in ("first", "second", "away"):
        keepers.start(name, store)
    with keepers.engine("away") as away:
        away.save(KEYS)
        away.flush()
    keepers.stop("away")

    with keepers.engine("first") as first, keepers.engine("second") as second:
        eventually(lambda: second.matched(KEYS) == list(KEYS))
        assert second.loaded(KEYS) == list(KEYS)
        first.cache.remove(list(gone)).wait()
        assert first.loaded(KEYS) == kept
        with alone(store) as fresh:
            assert fresh.loaded(KEYS) == kept
        eventually(lambda: second.matched(KEYS) == kept)
        assert second.loaded(KEYS) == kept

        # Its disk still has the removed blocks.
        keepers.start("away", store)
        with keepers.engine("away") as away:
            assert away.loaded(KEYS) == kept

        second.cache.reset().wait()
        with alone(store) as fresh:
            assert fresh.loaded(KEYS) == []
        eventually(lambda: first.matched(KEYS) == [])
        assert first.loaded(KEYS) == []
        first.save(gone)
        first.flush()
    with alone(store) as fresh:
        assert fresh.loaded(KEYS) == list(gone)


def test_the_size_holds_and_foreign_objects_stay(store):
    limit_bytes = 8 << 20
    foreign = ["notes.txt", "kvactor-2/README", f"{BLOCKS}/0-first", "kvactor-2/removals/mine"]
    for key in foreign:
        store.write(key, b"not kvactor's")
    with Node(store={"url": store.url, "size": limit_bytes}) as writer:
        for first in range(1, 641, 16):
            writer.save(range(first, first + 16))
            writer.flush()
            assert (
                sum(size for key, size in store.sizes().items() if key not in foreign)
                <= limit_bytes
            )
        with alone(store) as reader:
            hits = reader.loaded(range(1, 641))
        assert hits == list(range(641 - len(hits), 641))
        assert len(hits) * BLOCK > limit_bytes // 2
        writer.cache.reset().wait()
        eventually(lambda: store.sizes().keys() <= set(foreign))
    assert {store.read(key) for key in foreign} == {b"not kvactor's"}


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "a bit of a block": lambda own, _: flipped(own, len(own) // 2),
    "a bit of the manifest": lambda own, _: flipped(own, 40),
    "cut in half": lambda own, _: own[: len(own) // 2],
    "cut to a stump": lambda own, _: own[:10],
    "noise": lambda own, _: random.Random(0).randbytes(len(own)),
    "another object's bytes": lambda _, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_object_gives_no_wrong_byte(store, damage):
    hurt, whole = range(1, 21), range(21, 41)
    with alone(store) as writer:
        for keys in (hurt, whole):
            writer.save(keys)
            writer.flush()
    first, *_, last = sorted(store.sizes())
    # One reader knows the object from before the damage.
    with alone(store) as early:
        assert early.matched(hurt) == list(hurt)
        store.write(first, DAMAGE[damage](store.read(first), store.read(last)))
        with alone(store) as late:
            for reader in (early, late):
                codes = set(reader.load(hurt).values())
                assert codes <= {Code.OK, Code.MISS, Code.CHECKSUM_MISMATCH}
                assert codes != {Code.OK} or damage == "a bit of the manifest"
                assert reader.loaded(whole) == list(whole)
            late.save(hurt)
            late.flush()
            assert late.loaded(hurt) == list(hurt)


def test_more_objects_than_one_page_of_a_listing_are_found(store):
    keys = range(1, 1101)
    with alone(store, block_bytes=1024) as writer:
        for key in keys:
            writer.save([key])
            writer.flush()
    assert len(store.sizes()) == len(keys)
    with alone(store, block_bytes=1024) as reader:
        assert reader.loaded(keys) == list(keys)


@pytest.mark.parametrize("block_bytes", [16 << 10, 640 << 10, 2 << 20, 4392 << 10])
def test_a_prefix_takes_one_request_for_each_4_mib(server, s3, block_bytes):
    keys = range(1, (128 << 20) // block_bytes + 1)
    shape = {"block_bytes": block_bytes, "memory": {"size": "256MiB"}}
    puts = server.requests("PUT")
    with alone(s3, **shape) as writer:
        writer.save(keys)
        writer.flush()
    gets = server.requests("GET")
    with alone(s3, **shape) as reader:
        assert reader.loaded(keys) == list(keys)
    most = len(keys) * block_bytes / (4 << 20)
    assert 0 < server.requests("PUT") - puts <= most
    assert 0 < server.requests("GET") - gets <= most
