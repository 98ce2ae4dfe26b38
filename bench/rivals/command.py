"""Runs released KV-cache stores beside kvactor, in turn, and checks every byte."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from . import chart, report
from .pages import SHAPES
from .results import OURS, Row
from .systems import KVACTOR, RIVALS
from .workloads import WORKLOADS, Plan

T = TypeVar("T")

ROUNDS = 15
SIZE_MIB = 128


def _some_of(choices: Mapping[str, T]) -> Callable[[str], dict[str, T]]:
    def parse(text: str) -> dict[str, T]:
        for name in (names := text.split(",")):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(choices)}")
        return {name: choices[name] for name in names}

    return parse


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _folder(text: str) -> Path:
    if not os.path.isdir(text) or not os.access(text, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a folder that can be written")
    return Path(text).resolve()


def _output(text: str) -> Path:
    if Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder")
    return _folder(str(Path(text).parent)) / Path(text).name


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench rivals", description=__doc__)
    add = parser.add_argument
    lists: dict[str, Mapping[str, object]] = {
        "--rows": WORKLOADS,
        "--shapes": SHAPES,
        "--rivals": {rival.name.lower(): rival for rival in RIVALS},
    }
    for flag, choices in lists.items():
        add(flag, type=_some_of(choices), default=choices, help=f"some of {','.join(choices)}")
    add("--rounds", type=_positive, default=ROUNDS, help="after one to warm up (%(default)s)")
    add("--size", type=_positive, default=SIZE_MIB, help="MiB in a prefix (%(default)s)")
    add("--disk", type=_folder, default="/var/tmp", help="where blocks go on disk (%(default)s)")
    add("--json", type=_output, metavar="FILE", help="writes every sample")
    add("--chart", type=_output, metavar="FILE.svg", help="draws the ratios")
    return parser.parse_args()


def _write(rows: list[Row], plan: Plan, arguments: argparse.Namespace) -> None:
    versions = ", ".join(f"{name} {version}" for name, version in plan.versions.items())
    cores = len(os.sched_getaffinity(0))
    print(f"{versions}. Rounds: {plan.rounds}. Prefix: {arguments.size} MiB. Cores: {cores}.")
    print("Medians, with the middle half in brackets. Above 1, kvactor does better.\n")
    print(report.markdown(rows, [system.name for system in plan.systems]))
    if arguments.json:
        whole = {
            "versions": plan.versions,
            "rounds": plan.rounds,
            "size_bytes": plan.size_bytes,
            "cores": cores,
            "rows": list(map(report.as_json, rows)),
        }
        arguments.json.write_text(json.dumps(whole, indent=1) + "\n")
    if arguments.chart:
        arguments.chart.write_text(chart.svg(rows), encoding="utf-8")


def main() -> int:
    arguments = _parse()
    systems, shapes = [KVACTOR, *arguments.rivals.values()], list(arguments.shapes.values())
    plan = Plan(systems, shapes, arguments.rounds, arguments.size << 20, arguments.disk)
    rows: list[Row] = []
    begun = time.monotonic()
    try:
        for workload in arguments.rows.values():
            for row in workload(plan):
                rows.append(row)
                print(
                    f"{time.monotonic() - begun:4.0f} s  {row.group}: {row.name}", file=sys.stderr
                )
    except KeyboardInterrupt:
        return 130
    finally:
        _write(report.grouped(rows), plan, arguments)
    return int(any(OURS in row.absent for row in rows))
