"""Checks that a file includes only its own folder and the folders before it."""

import re
import sys
from pathlib import Path

LADDER = ["core", "parallel", "kernels", "data", "model", "optim", "memory", "rollout", "rewards", "trainer"]
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


def violations(root: Path) -> list[str]:
    found = []
    for rung, folder in enumerate(LADDER):
        for file in sorted((root / folder).rglob("*")):
            if file.suffix not in {".h", ".cpp", ".cu", ".cuh"}:
                continue
            for number, line in enumerate(file.read_text().splitlines(), 1):
                include = INCLUDE.match(line)
                if include and (
                    include[1].split("/")[0] not in LADDER[: rung + 1] or ".." in include[1]
                ):
                    found.append(
                        f"{file.relative_to(root)}:{number}: {folder} may not include {include[1]}"
                    )
    return found


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
