"""Times the loading of a large SFT data set on one core, on two, and from the cache.

Usage: loading_sft.py [EBB [MODEL [MEGABYTES]]]. Each figure is the wall time of `ebb plan`, which
loads the data as `ebb train` does.
"""

import itertools
import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEFAULTS = ["build/ebb", "HuggingFaceTB/SmolLM2-135M-Instruct", "500"]
RANDOM = random.Random(0)
# Word frequencies follow Zipf's law, as they do in real text.
WORDS = [
    "".join(RANDOM.choices(string.ascii_lowercase, k=RANDOM.randint(2, 7))) for _ in range(50000)
]
FREQUENCIES = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def write_conversations(path: Path, size: int) -> None:
    words = RANDOM.choices(WORDS, cum_weights=FREQUENCIES, k=2_000_000)

    def message(role: str, length: int) -> dict[str, str]:
        start = RANDOM.randrange(len(words) - length)
        return {"role": role, "content": " ".join(words[start : start + length]) + "."}

    with path.open("w") as data:
        while size > 0:
            turns = [("user", 40), ("assistant", 160)] * RANDOM.randint(1, 3)
            size -= data.write(json.dumps({"messages": [message(*turn) for turn in turns]}) + "\n")


def seconds_to_plan(ebb: str, job: Path, cpus: list[int], cache: Path) -> float:
    command = ["taskset", "-c", ",".join(map(str, cpus)), ebb, "plan", str(job)]
    start = time.perf_counter()
    environment = os.environ | {"EBB_DATA_CACHE": str(cache)}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
    return time.perf_counter() - start


def main() -> None:
    ebb, model, megabytes = [*sys.argv[1:], *DEFAULTS[len(sys.argv) - 1 :]]
    model = str(Path(model).resolve()) if Path(model).is_dir() else model
    cpus = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = folder / "job.yaml"
        settings = {
            "algorithm": {"name": "sft"},
            "models": {"policy": {"path": model, "init": "random"}},
            "data": {"train": "data.jsonl"},
            "memory": {"device_budget": "1000TB", "host_budget": "1000TB"},
        }
        job.write_text(json.dumps(settings))
        write_conversations(folder / "data.jsonl", 1)
        seconds_to_plan(ebb, job, cpus, folder / "unused")  # Downloads the tokenizer.
        write_conversations(folder / "data.jsonl", int(megabytes) * 10**6)
        one = seconds_to_plan(ebb, job, cpus[:1], folder / "first")
        two = seconds_to_plan(ebb, job, cpus[:2], folder / "second")
        restart = seconds_to_plan(ebb, job, cpus[:2], folder / "second")
    print("| Data | One core | Two cores | Speed-up | A restart |\n|---|---|---|---|---|")
    print(f"| {megabytes} MB | {one:.1f} s | {two:.1f} s | {one / two:.2f} x | {restart:.1f} s |")


if __name__ == "__main__":
    main()
