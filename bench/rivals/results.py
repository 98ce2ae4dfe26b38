"""Rows of samples, and the statistics on them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

OURS = "kvactor"


class Absent(NamedTuple):
    reason: str
    failed: bool
    """It should have run, and did not."""


class Unit(NamedTuple):
    name: str
    more_is_better: bool = False


class Ratio(NamedTuple):
    """Above 1, kvactor does better."""

    rival: str
    median: float
    low: float
    high: float


def percentile(samples: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(samples)[max(math.ceil(len(samples) * percent / 100), 1) - 1]


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    unit: Unit
    samples: dict[str, list[float]]
    """For each system that ran to the end, a sample for each round."""
    absent: dict[str, Absent]
    target: float = 1
    limit: str | float | None = None
    """What kvactor's cost is also to stay within: a rival's, by its name, or a figure."""

    def median(self, system: str) -> float:
        return statistics.median(self.samples[system])

    def ratio_to(self, rival: str) -> Ratio | None:
        """Taken round by round, so that a slow spell of the machine hits both sides."""
        pairs = list(zip(self.samples[OURS], self.samples[rival], strict=True))
        if min(map(min, pairs)) <= 0:
            return None
        more = self.unit.more_is_better
        ratios = [ours / theirs if more else theirs / ours for ours, theirs in pairs]
        if len(ratios) == 1:
            return Ratio(rival, ratios[0], ratios[0], ratios[0])
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        return Ratio(rival, median, low, high)

    @property
    def ratio(self) -> Ratio | None:
        """Against the rival that makes it lowest."""
        rivals = [name for name in self.samples if name != OURS and OURS in self.samples]
        ratios = [ratio for rival in rivals if (ratio := self.ratio_to(rival))]
        if len(ratios) < len(rivals):
            return None
        return min(ratios, key=lambda ratio: ratio.median, default=None)

    @property
    def ratio_to_limit(self) -> float | None:
        if self.limit is None or OURS not in self.samples or self.median(OURS) <= 0:
            return None
        if not isinstance(self.limit, str):
            return self.limit / self.median(OURS)
        ratio = self.ratio_to(self.limit) if self.limit in self.samples else None
        return ratio.median if ratio else None

    @property
    def verdict(self) -> str:
        if (ratio := self.ratio) is None:
            return "no ratio"
        if ratio.median < self.target:
            return "missed"
        # The rival that failed might have been the fastest.
        return "open" if any(absent.failed for absent in self.absent.values()) else "met"
