"""Runs an example with three seeds for each of several settings."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from run import BINARY, ROOT, output_of, steps_of

SEEDS = (0, 1, 2)


def sorting(folder: Path, overrides: list[str]) -> float:
    """The share of right answers to the held-out prompts."""
    output_of(ROOT / "examples/sorting/run.sh", folder, *overrides)
    return float(steps_of(folder / "ppo")[-1]["val/reward/right"])


def sentiment(folder: Path, overrides: list[str]) -> float:
    """The mean reward of the last five steps."""
    job = ROOT / "examples/sentiment/job.yaml"
    output_of(BINARY, "train", job, f"output_dir={folder}", "checkpoint.final=false", *overrides)
    return float(statistics.mean(step["reward/mean"] for step in steps_of(folder)[-5:]))


EXAMPLES = {"sorting": sorting, "sentiment": sentiment}


def compare_seeds(example: str, folder: Path, variants: dict[str, list[str]], jobs: int) -> None:
    """`variants` has the overrides of each."""
    with ThreadPoolExecutor(jobs) as pool:
        runs = {
            name: [
                pool.submit(
                    EXAMPLES[example], folder / f"{name}-{seed}", [f"seed={seed}", *overrides]
                )
                for seed in SEEDS
            ]
            for name, overrides in variants.items()
        }
        for name, results in runs.items():
            print(name, *(f"{result.result():.3f}" for result in results), flush=True)
