"""A server of two tensor-parallel ranks, each in a fresh process."""

import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import sglang_rank
from sglang_rig import BACKEND, PAGE, TIMEOUTS

# More pages than one call of the backend carries.
PAGES = 140
TOKENS = list(range(PAGES * PAGE))
LONGER = TOKENS + [7] * (3 * PAGE)


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    meeting = tmp_path_factory.mktemp("gloo") / "meeting"
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONHASHSEED", raising=False)
        spawn = multiprocessing.get_context("spawn")
        yield [
            stack.enter_context(ProcessPoolExecutor(1, spawn, sglang_rank.join, (rank, meeting)))
            for rank in (0, 1)
        ]


@pytest.fixture
def both(processes):
    def both(function, *arguments):
        running = [process.submit(function, *arguments) for process in processes]
        return [each.result() for each in running]

    yield both
    both(sglang_rank.stop)


@pytest.fixture
def extra():
    return {**BACKEND, **TIMEOUTS, "memory": {"size": "16MiB"}}


@pytest.mark.parametrize("zero_copy", [0, 1])
@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_each_rank_gets_its_pages_back(both, extra, kind, zero_copy):
    both(sglang_rank.start, kind, False, {**extra, "interface_v1": zero_copy})
    assert both(sglang_rank.call, "prefetch", TOKENS) == [(0, True)] * 2
    both(sglang_rank.call, "back_up", TOKENS)
    assert both(sglang_rank.call, "prefetch", LONGER) == [(PAGES, True)] * 2
    hits = [(each.memory, each.peer) for each in both(sglang_rank.call, "hits")]
    assert hits == [(PAGES, 0), (0, PAGES) if kind == "mla" else (PAGES, 0)]


@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_a_hybrid_model_resumes_at_its_last_state(both, extra, kind):
    both(sglang_rank.start, kind, True, extra)
    both(sglang_rank.call, "back_up", TOKENS[: 50 * PAGE])
    both(sglang_rank.call, "back_up", TOKENS)
    assert both(sglang_rank.call, "prefetch", LONGER) == [(PAGES, True)] * 2
    assert both(sglang_rank.call, "prefetch", TOKENS[: 90 * PAGE]) == [(50, True)] * 2
    assert both(sglang_rank.call, "prefetch", TOKENS[: 40 * PAGE]) == [(0, True)] * 2


@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_another_process_restores_a_rank_from_disk(both, extra, tmp_path, kind):
    extra = {**extra, "revision": "test", "disk": {"path": str(tmp_path)}}
    both(sglang_rank.start, kind, False, extra)
    both(sglang_rank.call, "back_up", TOKENS)
    both(sglang_rank.stop)
    both(sglang_rank.start, kind, False, extra, True)
    assert both(sglang_rank.call, "prefetch", TOKENS) == [(PAGES, True)] * 2
    assert sum(each.disk + each.peer for each in both(sglang_rank.call, "hits")) >= PAGES
