"""The rows. Each workload starts the systems, runs its rounds and yields what it has measured."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from .contest import Contest, in_turn
from .pages import CHUNK_TOKENS, SHAPES, SMALL, Shape
from .results import Absent, Row, Unit
from .store import CALLERS, Place, Setup
from .systems import System, Work

MATCH_KEYS = 1024
MATCHES_PER_ROUND = 16
SMALL_LOADS_PER_ROUND = 32
STRAIN_SECONDS = 0.5
IDLE_SECONDS = 2
# The smallest segments, and so the most work for each byte.
HARDEST = SHAPES["llama-3-70b-tp8"]
LEAST_CAPACITY_BYTES = 64 << 20

# Every other row's target is 1.
TARGETS = {
    (Place.HOST, Work.LOAD): 1.3,
    (Place.HOST, Work.SAVE): 1.3,
    (Place.TCP, Work.LOAD): 1.4,
    (Place.TCP, Work.SAVE): 1.15,
    (Place.TCP, Work.MATCH): 1.2,
}
MOST_OVERHEAD_MIB = 48

SPEED = Unit("GB/s", more_is_better=True)
MICROSECONDS = Unit("µs")
MILLISECONDS = Unit("ms")

Answers: TypeAlias = dict[str, list[Any]]


@dataclass(frozen=True)
class Plan:
    systems: Sequence[System]
    shapes: Sequence[Shape]
    rounds: int
    size_bytes: int
    disk: Path
    versions: dict[str, str] = field(default_factory=dict)
    """Filled in as the systems start."""

    @contextmanager
    def contest(self, setup: Setup, work: Work = Work.LOAD) -> Iterator[Contest]:
        with closing(Contest(self.systems, setup, work, self.disk)) as contest:
            yield contest
            self.versions.update(contest.versions)

    @property
    def round_numbers(self) -> range:
        """Round 0 only warms up."""
        return range(self.rounds + 1)


def _roomy(place: Place, engine_bytes: int, chunk_tokens: int = CHUNK_TOKENS) -> Setup:
    """With so much room that nobody evicts."""
    return Setup(place, engine_bytes, max(4 * engine_bytes, LEAST_CAPACITY_BYTES), chunk_tokens)


def _record(answers: Answers, round_number: int, results: dict[str, Any]) -> None:
    if round_number > 0:
        for name, result in results.items():
            answers[name].append(result)


def _row(
    title: tuple[str, str],
    unit: Unit,
    answers: Answers,
    value: Callable[[Any], float],
    absent: dict[str, Absent],
    target: float = 1,
) -> Row:
    samples = {name: list(map(value, each)) for name, each in answers.items() if name not in absent}
    return Row(*title, unit, samples, absent, target)


def _transfer_rounds(plan: Plan, contest: Contest, blocks: int) -> dict[Work, Answers]:
    costs: dict[Work, Answers] = {Work.LOAD: defaultdict(list), Work.SAVE: defaultdict(list)}
    for number in plan.round_numbers:
        # One that cannot be timed as it saves keeps its first prefix.
        savers = in_turn(contest.able(Work.SAVE if number > 0 else Work.LOAD), number)
        _record(costs[Work.SAVE], number, contest.ask(savers, "replace", number, blocks))
        loaders = in_turn(contest.able(Work.LOAD), number)
        _record(costs[Work.LOAD], number, contest.ask(loaders, "load", number))
    return costs


def _speed(gigabytes: float, cost: Any) -> float:
    return float(gigabytes / cost.seconds)


def transfers(place: Place, plan: Plan) -> Iterator[Row]:
    sizes = {shape: shape.blocks_in(plan.size_bytes) * shape.block_bytes for shape in plan.shapes}
    works = Work.LOAD, Work.SAVE
    cpu: dict[Work, Answers] = {work: defaultdict(list) for work in works}
    absent: dict[Work, dict[str, Absent]] = {work: {} for work in works}
    with plan.contest(_roomy(place, max(sizes.values()))) as contest:
        for shape, size_bytes in sizes.items():
            blocks = size_bytes // shape.block_bytes
            contest.start()
            contest.ask(contest.able(Work.LOAD), "attach", shape, blocks)
            for work, costs in _transfer_rounds(plan, contest, blocks).items():
                title = f"{work.name.capitalize()} {place}", shape.model
                speed = partial(_speed, size_bytes / 1e9)
                target = TARGETS.get((place, work), 1)
                yield _row(title, SPEED, costs, speed, contest.absent(work), target)
                absent[work] |= contest.absent(work)
                for name, each in costs.items():
                    cpu[work][name].append([cost.cpu_seconds for cost in each])

    def per_gigabyte(seconds_by_shape: Sequence[float]) -> float:
        return sum(seconds_by_shape) * 1e3 / (sum(sizes.values()) / 1e9)

    for work in works:
        by_round = {name: list(zip(*each, strict=False)) for name, each in cpu[work].items()}
        title = "CPU per GB", f"{work.name.lower()} {place}"
        yield _row(title, Unit("core-ms"), by_round, per_gigabyte, absent[work])


def _stock(contest: Contest, work: Work, shape: Shape, pages: int, *stock: int) -> None:
    contest.start()
    contest.ask(contest.able(work), "attach", shape, pages)
    contest.ask(contest.able(work), "stock", *stock)


def _latencies(
    title: tuple[str, str], plan: Plan, contest: Contest, work: Work, step: str, *arguments: int
) -> Row:
    answers: Answers = defaultdict(list)
    for number in plan.round_numbers:
        order = in_turn(contest.able(work), number)
        _record(answers, number, contest.ask(order, step, number, *arguments))
    return _row(title, MICROSECONDS, answers, lambda seconds: seconds * 1e6, contest.absent(work))


def match(plan: Plan) -> Iterator[Row]:
    prefix_bytes = MATCH_KEYS * SMALL.block_bytes
    prefixes = max(plan.size_bytes // prefix_bytes, 1)
    for place in (Place.LOCAL, Place.TCP):
        with plan.contest(_roomy(place, prefixes * prefix_bytes), Work.MATCH) as contest:
            _stock(contest, Work.MATCH, SMALL, MATCH_KEYS, prefixes, MATCH_KEYS)
            title = f"Match {MATCH_KEYS:,} blocks", str(place)
            row = _latencies(title, plan, contest, Work.MATCH, "match_each", MATCHES_PER_ROUND)
            yield replace(row, target=TARGETS.get((place, Work.MATCH), 1))


def latency(plan: Plan) -> Iterator[Row]:
    blocks = SMALL_LOADS_PER_ROUND
    for place in (Place.LOCAL, Place.HOST, Place.TCP):
        with plan.contest(_roomy(place, blocks * SMALL.block_bytes, SMALL.block_tokens)) as contest:
            _stock(contest, Work.LOAD, SMALL, blocks, blocks, 1)
            title = "Load one block of 4 KiB", str(place)
            yield _latencies(title, plan, contest, Work.LOAD, "load_each")


def overload(plan: Plan) -> Iterator[Row]:
    blocks = HARDEST.chunk_blocks
    load_bytes = blocks * HARDEST.block_bytes
    strains: Answers = defaultdict(list)
    with plan.contest(_roomy(Place.HOST, CALLERS * load_bytes)) as contest:
        _stock(contest, Work.LOAD, HARDEST, CALLERS * blocks, CALLERS, blocks)
        for _ in ("to warm up", "to measure"):
            capacities = contest.ask(contest.able(Work.LOAD), "capacity", STRAIN_SECONDS)
        for number in plan.round_numbers[1:]:
            for name in in_turn(contest.able(Work.LOAD), number):
                offered = 2 * capacities[name], STRAIN_SECONDS, name in contest.able(Work.MATCH)
                _record(strains, number, contest.ask([name], "strain", number, *offered))
        rows: list[tuple[str, Unit, Callable[[Any], float], Work]] = [
            ("p99 of match", MILLISECONDS, lambda at: at.match_p99_seconds * 1e3, Work.MATCH),
            ("p99 of load", MILLISECONDS, lambda at: at.load_p99_seconds * 1e3, Work.LOAD),
            ("served", SPEED, lambda at: at.loads_per_second * load_bytes / 1e9, Work.LOAD),
        ]
        for name, unit, value, work in rows:
            yield _row(("At twice the load", name), unit, strains, value, contest.absent(work))


def footprint(plan: Plan) -> Iterator[Row]:
    blocks = HARDEST.blocks_in(plan.size_bytes)
    size_bytes = blocks * HARDEST.block_bytes
    # As tight as everybody's watermarks allow, since a pool's free room may count as overhead.
    setup = Setup(Place.HOST, size_bytes, max(size_bytes * 5 // 4, LEAST_CAPACITY_BYTES))
    with plan.contest(setup) as contest:
        _stock(contest, Work.LOAD, HARDEST, blocks, 1, blocks)
        contest.ask(contest.able(Work.LOAD), "load", 0)
        rows: list[tuple[str, Unit, float, tuple[Any, ...], str | float]] = [
            ("idle CPU", Unit("% of a core"), 100, ("idle_cores", IDLE_SECONDS), "Redis"),
            ("memory overhead", Unit("MiB"), 2**-20, ("overhead_bytes",), MOST_OVERHEAD_MIB),
        ]
        for name, unit, scale, step, limit in rows:
            values = contest.ask(contest.able(Work.LOAD), *step)
            samples = {system: [value * scale] for system, value in values.items()}
            yield Row("Footprint", name, unit, samples, contest.absent(Work.LOAD), limit=limit)


WORKLOADS: dict[str, Callable[[Plan], Iterator[Row]]] = {
    "local": partial(transfers, Place.LOCAL),
    "host": partial(transfers, Place.HOST),
    "tcp": partial(transfers, Place.TCP),
    "tls": partial(transfers, Place.TLS),
    "disk": partial(transfers, Place.DISK),
    "match": match,
    "latency": latency,
    "overload": overload,
    "footprint": footprint,
}
