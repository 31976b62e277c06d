"""Measures how the time and memory of loading grow with ten times the data.

Usage: loading.py [EBB [MODEL]]. Each figure is of `ebb plan`, less that for one short prompt.
"""

import json
import os
import random
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

DEFAULTS = ["build/ebb", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# Records, and words in each. With fewer, the first would be lost in the noise of starting.
SIZES = [(2000, 1000), (20000, 1000), (2000, 10000)]
RANDOM = random.Random(0)
VOCABULARY = ["".join(RANDOM.choices(string.ascii_lowercase, k=4)) for _ in range(5000)]


def text(words: int, separator: str = " ") -> str:
    return separator.join(RANDOM.choices(VOCABULARY, k=words))


def conversation(words: int) -> object:
    turns = [
        {"role": role, "content": text(25)}
        for _ in range(words // 50)
        for role in ("user", "assistant")
    ]
    return {"messages": turns}


# The algorithm, and the record of so many words.
KINDS: dict[str, tuple[str, Callable[[int], object]]] = {
    "text": ("ppo", lambda words: {"prompt": text(words)}),
    "messages": ("ppo", lambda words: {"prompt": [{"role": "user", "content": text(words)}]}),
    "one word": ("ppo", lambda words: {"prompt": text(words, "")}),
    "sft turns": ("sft", conversation),
}


def measure(ebb: str, model: str, kind: str, records: int, words: int) -> tuple[float, float]:
    """Seconds of CPU time, and the peak in MiB."""
    algorithm, make = KINDS[kind]
    job = {
        "algorithm": {"name": algorithm},
        "models": {"policy": {"path": model, "init": "random"}},
        "rewards": [{"rule": "length"}],
        "data": {"train": "data.jsonl", "overlong": "cut", "cache": False},
        "memory": {"device_budget": "1000TB", "host_budget": "1000TB"},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.yaml").write_text(json.dumps(job))
        with (folder / "data.jsonl").open("w") as data:
            data.writelines(json.dumps(make(words)) + "\n" for _ in range(records))
        with (folder / "log").open("w") as log:
            plan = subprocess.Popen([ebb, "plan", folder / "job.yaml"], stdout=log, stderr=log)
        _, status, usage = os.wait4(plan.pid, 0)
        if status != 0:
            sys.exit((folder / "log").read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    ebb, model = [*sys.argv[1:], *DEFAULTS[len(sys.argv) - 1 :]]
    model = str(Path(model).resolve()) if Path(model).is_dir() else model
    fixed_time, fixed_peak = min(measure(ebb, model, "text", 1, 10) for _ in range(3))
    print(f"One short prompt: {fixed_time:.2f} s, {fixed_peak:.0f} MiB\n")
    print("| Prompts | Records | Words in each | Seconds | MiB |\n|---|---|---|---|---|")
    for kind in KINDS:
        for records, words in SIZES:
            seconds, peak = measure(ebb, model, kind, records, words)
            figures = f"{seconds - fixed_time:.2f} | {peak - fixed_peak:.0f}"
            print(f"| {kind} | {records} | {words} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
