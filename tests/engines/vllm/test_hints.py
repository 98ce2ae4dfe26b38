"""Hints in a request, in vLLM's form and in kvactor's own."""

import pytest
from vllm.v1.kv_hints import KvHintAction, KvHintsEnvelope
from vllm_rig import prompt

import kvactor
from kvactor.vllm._hints import hints_of
from kvactor.vllm._messages import SavesDone

SMALL = {"memory": {"size": "32MiB", "max_blocks": 40, "policy": "lru"}}
TOKENS = prompt(1, 100)


@pytest.fixture(autouse=True)
def leases_change_at_once(monkeypatch):
    """The connector waits for neither call, and other traffic must not overtake them here."""
    for name in ("retain", "release"):
        call = getattr(kvactor.Cache, name)
        monkeypatch.setattr(kvactor.Cache, name, lambda *a, call=call, **k: call(*a, **k).wait())


def own(**hints):
    return {"transfer": {"kvactor": hints}}


def vllms(action, version="1.0", **payload):
    return {"kv_hints": KvHintsEnvelope("0.1", "m", [KvHintAction("a", action, version, payload)])}


def retained_bytes(engine):
    runtimes = (worker.own._copier._node.runtime for worker in engine.workers)
    return sum(runtime.statistics().memory.retained_bytes for runtime in runtimes)


def hit_after_other_traffic(engine, tokens=TOKENS, prompts=5):
    for _ in range(prompts):
        engine.hit(prompt(f"other {len(engine.stories)}", 200))
    return engine.hit(tokens)


@pytest.mark.parametrize(
    ("retain", "release"),
    [
        (own(retain=600) | {"session_id": "chat"}, own(release=True) | {"session_id": "chat"}),
        (vllms("cpu.retain", lease_id="chat"), vllms("cpu.release", lease_id="chat")),
        (vllms("cpu.retain") | {"session_id": "chat"}, vllms("cpu.invalidate", lease_id="chat")),
        (vllms("cpu.retain", lease_id="\ud800"), own(release=True, lease_id="\ud800")),
    ],
)
@pytest.mark.parametrize("tp", [1, 2])
def test_a_chain_is_retained_until_it_is_released_and_never_removed(start, tp, retain, release):
    engine = start(config=SMALL, tp=tp)
    engine.hit(TOKENS, **retain)
    assert hit_after_other_traffic(engine) == 96
    assert retained_bytes(engine) > 0
    assert engine.hit(TOKENS, **release) == 96
    assert engine.hit(TOKENS) == 96
    assert retained_bytes(engine) == 0
    # The pool hears of the scheduler's last match a little later, and then counts that as a use.
    assert hit_after_other_traffic(engine, prompts=100) == 0


def test_a_release_ends_only_its_own_lease_on_its_own_chain(start):
    engine = start(config=SMALL)
    engine.hit(TOKENS, **own(retain=True, lease_id="a"))
    engine.hit(TOKENS, **own(release=True, lease_id="b"))
    engine.hit(prompt(2, 100), **own(release=True, lease_id="a"))
    engine.hit(TOKENS, cache_salt="another tenant", **own(release=True, lease_id="a"))
    assert hit_after_other_traffic(engine) == 96


def test_a_chain_is_retained_only_once_all_its_saves_have_ended(start, monkeypatch):
    engine = start(config=SMALL)
    retained = []
    monkeypatch.setattr(engine.planner, "_change_leases", retained.append)
    engine.stall()
    engine.step_until(engine.add(prompt(1, 200), 1, **own(retain=True)).is_finished)
    first, *later = engine.planner.holds._holds
    engine.planner.holds.release(SavesDone(later))
    assert (len(later), retained) == (2, [])
    engine.planner.holds.release(SavesDone([first]))
    assert len(retained) == 1


def test_a_longer_retention_does_not_displace_another_chains(start):
    engine = start(config=SMALL)
    engine.hit(TOKENS, **own(retain=300))
    for seed in (2, 3):
        engine.hit(prompt(seed, 200), **own(retain=3600))
    assert hit_after_other_traffic(engine) == 96


def test_the_answer_is_retained_too(start):
    engine = start(config=SMALL)
    request = engine.add(TOKENS, 50, **own(retain=True))
    engine.drain()
    assert hit_after_other_traffic(engine, list(request.all_token_ids)) == 144


@pytest.mark.parametrize(
    ("hint", "reuse"),
    [
        ({}, None),
        (own(reuse=True), True),
        (own(reuse=False), False),
        (vllms("cpu.retain", lease_id="a"), True),
        (vllms("cpu.release", lease_id="a"), False),
        (vllms("cpu.invalidate", scope="request"), False),
        (vllms("another.tier"), None),
    ],
)
def test_the_policy_hears_of_a_request_once_and_with_its_hint(start, monkeypatch, hint, reuse):
    engine = start()
    engine.hit(prompt(1, 40))
    calls, save = [], kvactor.Cache.save
    monkeypatch.setattr(
        kvactor.Cache,
        "save",
        lambda *a, **options: calls.append((a[1], options)) or save(*a, **options),
    )
    engine.add(prompt(1, 200), 50, **hint)
    engine.drain()
    *earlier, (keys, last) = calls
    assert len(earlier) > 2
    assert all(options["more_follows"] for _, options in earlier)
    assert (len(keys), last["more_follows"], last["hit_blocks"], last["reuse"]) == (
        15,
        False,
        2,
        reuse,
    )


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        ({"transfer": {"kvactor": True}}, "must be an object"),
        (own(retian=5), "no other keys than reuse, retain"),
        (own(reuse="yes"), "reuse must be true or false"),
        (own(retain=-1), "positive number"),
        (own(retain=float("nan")), "positive number"),
        (own(retain=True, lease_id="a" * 300), "1 to 256 characters"),
        (own(release=True), "needs a lease_id"),
        (vllms("cpu.retain"), "needs a lease_id"),
        (vllms("cpu.retain", lease_id="a", ttl_s="5"), "ttl_s must be"),
        (vllms("cpu.retain", "2", lease_id="a"), "action_version 1"),
    ],
)
def test_a_bad_hint_is_ignored_with_a_warning(start, caplog_vllm, hint, cause):
    engine = start()
    assert [engine.hit(TOKENS, **hint), engine.hit(TOKENS)] == [0, 96]
    assert cause in caplog_vllm.text


def test_a_retention_lasts_an_hour_at_most(start):
    request = start().add(TOKENS, **own(retain=10**400, lease_id="a"))
    assert hints_of(request, pytest.fail).retains == {"a": 3600}
