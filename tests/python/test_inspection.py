import copy
import dataclasses
import pickle

import pytest
import rig

import kvactor
from kvactor import Part, PartState, Tier


def test_an_inspection_has_the_tiers_of_parts_and_of_blocks(runtime):
    cache = rig.open_cache(runtime, parts=[Part("a", 8), Part("b", 8)])
    cache.save([1], rig.data(1, 16)).wait()
    cache.save([2], rig.data(1, 8), parts=["b"]).wait()
    found = cache.inspect([1, 2, 3]).wait()
    assert found.block_tiers == bytes([Tier.MEMORY, Tier.NONE, Tier.NONE])
    assert not {"states", "tiers"} & set(vars(found))
    no, yes = Tier.NONE, Tier.MEMORY
    assert found.tiers == [[yes, yes], [no, yes], [no, no]]
    assert found.tiers[0][0] is Tier.MEMORY
    assert cache.inspect([1, 2, 3], parts=["b"]).wait().block_tiers == bytes([yes, yes, no])


def test_an_inspection_is_a_frozen_value(cache):
    cache.save([1], rig.data(1)).wait()
    expected = kvactor.Inspection(["kv"], [[PartState.STORED]])
    for same in (lambda found: found, copy.copy, lambda found: pickle.loads(pickle.dumps(found))):
        assert same(cache.inspect([1]).wait()) == expected
    found = cache.inspect([1]).wait()
    assert dataclasses.asdict(found)["tiers"] == [[Tier.MEMORY]]
    assert found != cache.inspect([2]).wait()
    assert not hasattr(found, "tier")
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.states = []


def test_the_rows_of_an_inspection_do_not_depend_on_its_list_of_parts(runtime):
    cache = rig.open_cache(runtime, parts=[Part("a", 8), Part("b", 8)])
    found = cache.inspect([1]).wait()
    found.parts.pop()
    assert found.states == [[PartState.ABSENT] * 2]
    assert found.tiers == [[Tier.NONE] * 2]


def test_a_failed_inspection_is_empty(cache):
    found = cache.inspect([1], parts=["unknown"]).wait(check=False)
    assert (found.states, found.tiers, found.block_tiers) == ([], [], b"")
