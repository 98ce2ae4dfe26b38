"""entry_points.py FOLDER: declares the wheel's entry points for a package that is in FOLDER.

A Python that has FOLDER on its path then finds them as if the wheel were installed.
"""

import sys
import tomllib
from pathlib import Path


def declare(folder: Path) -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info := folder / "kvactor-0.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: kvactor\nVersion: 0\n")
    (info / "entry_points.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    declare(Path(sys.argv[1]))
