"""Checks the includes of the library.

A file includes only its own folder and the folders before it, and never a header of compat/.
The subfolders of a folder do not include each other in a circle.
"""

import graphlib
import re
import sys
from collections import defaultdict
from pathlib import Path

LADDER = [
    *("core", "parallel", "kernels", "data", "model", "optim", "memory", "rollout"),
    *("roles", "plan", "rewards", "episodes", "algorithms", "trainer"),
]
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


def subfolders_that_part(file: Path, included: Path) -> tuple[str, str] | None:
    """The two sibling folders that hold the two files, if neither file lies above the other."""
    for depth, (own, other) in enumerate(zip(file.parts[:-1], included.parts[:-1], strict=False)):
        if own != other:
            return "/".join(file.parts[: depth + 1]), "/".join(included.parts[: depth + 1])
    return None


def violations(root: Path) -> list[str]:
    found = []
    uses: dict[str, set[str]] = defaultdict(set)
    for rung, folder in enumerate(LADDER):
        for file in sorted((root / folder).rglob("*")):
            if file.suffix not in {".h", ".cpp", ".cu", ".cuh"}:
                continue
            name = file.relative_to(root)
            for number, line in enumerate(file.read_text().splitlines(), 1):
                if not (include := INCLUDE.match(line)):
                    continue
                included = Path(include[1])
                if included.parts[0] not in LADDER[: rung + 1] or ".." in included.parts:
                    found.append(f"{name}:{number}: {folder} may not include {included}")
                elif not (root / included).is_file():
                    found.append(f"{name}:{number}: {included} is not a header of the library")
                elif pair := subfolders_that_part(name, included):
                    uses[pair[0]].add(pair[1])
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        found.append("these folders include each other in a circle: " + ", ".join(error.args[1]))
    return found


def shadowed_includes(root: Path) -> list[str]:
    """A quoted include is looked up beside its file first, where compat/ may have a namesake."""
    found = []
    for file in sorted((root / "compat").rglob("*.h")) + sorted(root.glob("trainer/*.h")):
        folder = file.parent.relative_to(
            root / "compat" if "compat" in file.relative_to(root).parts else root
        )
        for name in INCLUDE.findall(file.read_text()):
            if (root / "compat" / folder / name).exists():
                found.append(f"{file.relative_to(root)}: include <{name}>, not {folder / name}")
    return found


if __name__ == "__main__":
    checkout = Path(__file__).resolve().parents[1]
    sys.exit("\n".join(violations(checkout) + shadowed_includes(checkout)) or None)
