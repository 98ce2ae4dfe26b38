"""The results as Markdown and as JSON."""

from collections.abc import Sequence
from typing import Any

from .results import OURS, Absent, Row


def grouped(rows: Sequence[Row]) -> list[Row]:
    """Groups in the order in which they began, with those of CPU after all transfers."""
    groups = list(dict.fromkeys(row.group for row in rows))
    speeds = {row.group for row in rows if row.unit.more_is_better and row.name != "served"}
    return sorted(rows, key=lambda row: (row.group not in speeds, groups.index(row.group)))


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    for least, decimals in ((100, 0), (10, 1), (0.1, 2)):
        if abs(value) >= least:
            return f"{value:,.{decimals}f}"
    return f"{value:.4f}"


def markdown(rows: Sequence[Row], systems: Sequence[str]) -> str:
    notes: list[tuple[str, Absent]] = []

    def cell(row: Row, system: str) -> str:
        if system in row.samples:
            return figure(row.median(system))
        note = system, row.absent[system]
        if note not in notes:
            notes.append(note)
        return f"{'failed' if note[1].failed else 'n/a'} [{notes.index(note) + 1}]"

    heads = ["Row", "Unit", *systems, "Against the best rival", "Target"]
    table = [heads, ["---"] * len(heads)]
    for row in rows:
        against = ""
        if ratio := row.ratio:
            spread = f" ({figure(ratio.low)}\N{EN DASH}{figure(ratio.high)})"
            against = f"{figure(ratio.median)}{spread * (len(row.samples[OURS]) > 1)} {ratio.rival}"
        cells = [cell(row, system) for system in systems]
        target = f"{row.target:g}: {row.verdict}"
        if (within := row.ratio_to_limit) is not None:
            limit = row.limit if isinstance(row.limit, str) else f"{row.limit} {row.unit.name}"
            target += f"; {figure(within)} against {limit}: {'met' if within >= 1 else 'missed'}"
        table.append([f"{row.group}: {row.name}", row.unit.name, *cells, against, target])
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    lines += [""] * bool(notes)
    for number, (system, absent) in enumerate(notes, 1):
        lines.append(f"{number}. {system}: {' '.join(absent.reason.split())}")
    return "\n".join(lines)


def as_json(row: Row) -> dict[str, Any]:
    return {
        "group": row.group,
        "name": row.name,
        "unit": row.unit.name,
        "more_is_better": row.unit.more_is_better,
        "medians": {system: row.median(system) for system in row.samples},
        "samples": row.samples,
        "absent": {system: absent._asdict() for system, absent in row.absent.items()},
        "ratio": row.ratio and row.ratio._asdict(),
        "target": row.target,
        "verdict": row.verdict,
        "limit": row.limit,
        "ratio_to_limit": row.ratio_to_limit,
    }
