"""Prints a pattern for the C++ sources that a change since some commit can affect.

Those are the ones that have changed, and the ones that include a changed header, directly or not.
All are affected if the linter's settings have changed, or if the history lacks the commit.
"""

import re
import subprocess
import sys
from pathlib import Path

SETTINGS = (".clang-tidy", "requirements.txt", "Toolchain.cmake")
EVERY_SOURCE = r"\.cpp$"


def git(*arguments: str) -> list[str]:
    return subprocess.check_output(["git", *arguments], text=True).splitlines()


def included_by(file: Path) -> set[str]:
    """A header may be named from the root, from compat/ or from its includer's folder."""
    names = re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
    return {
        str(folder / name) for name in names for folder in (Path(), Path("compat"), file.parent)
    }


def pattern_for(commit: str) -> str:
    if subprocess.run(["git", "cat-file", "-e", commit], check=False).returncode != 0:
        print(f"The history lacks {commit}, so every source counts as changed.", file=sys.stderr)
        return EVERY_SOURCE
    new = git("ls-files", "--others", "--exclude-standard")
    affected = {*git("diff", "--name-only", commit), *new}
    if any(name.endswith(SETTINGS) for name in affected):
        return EVERY_SOURCE
    files = [name for name in [*git("ls-files"), *new] if name.endswith((".h", ".cpp"))]
    includes = {name: included_by(Path(name)) for name in files if Path(name).exists()}
    while fresh := {name for name, used in includes.items() if used & affected} - affected:
        affected |= fresh
    sources = sorted(re.escape(name) for name in affected if name.endswith(".cpp"))
    return f"/({'|'.join(sources)})$"


if __name__ == "__main__":
    print(pattern_for(sys.argv[1]))
