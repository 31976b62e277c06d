"""Compares training with bf16 and int8 moments with training with fp32 moments.

`sorting` and `sentiment` run that example with three seeds. `drift` makes 200 small SFT updates,
and measures how far the main weights end from where fp32 moments take them.
Further arguments are overrides for every job.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from run import BINARY, ROOT, output_of, steps_of
from safetensors.torch import load_file

MOMENTS = ("fp32", "bf16", "int8")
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


def settings(moments: str) -> list[str]:
    return [f"models.{role}.optimizer.moments={moments}" for role in ("policy", "critic")]


def compare_seeds(
    example: Callable[[Path, list[str]], float], folder: Path, overrides: list[str], jobs: int
) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        runs = {
            moments: [
                pool.submit(
                    example,
                    folder / f"{moments}-{seed}",
                    [*settings(moments), f"seed={seed}", *overrides],
                )
                for seed in SEEDS
            ]
            for moments in MOMENTS
        }
        for moments, results in runs.items():
            print(moments, *(f"{result.result():.3f}" for result in results), flush=True)


def main_weights(folder: Path, overrides: list[str]) -> torch.Tensor:
    job = {
        "algorithm": {"name": "sft"},
        "models": {"policy": {"path": "distilbert/distilgpt2", "optimizer": {"lr": 1e-6}}},
        "train": {"steps": 200, "examples_per_step": 8, "precision": "bf16", "export": False},
    }
    file = folder.with_suffix(".yaml")
    file.write_text(json.dumps(job))
    output_of(BINARY, "train", file, f"output_dir={folder}", *overrides)
    tiles = load_file(next(folder.glob("checkpoints/*/rank-0.safetensors")))
    return torch.cat(
        [
            (
                tile.float().view(torch.int32)
                + tiles[name.replace("/weights/", "/weight_remainders/")]
            )
            .view(torch.float32)
            .flatten()
            for name, tile in sorted(tiles.items())
            if "/weights/" in name
        ]
    ).double()


def drift(folder: Path, overrides: list[str]) -> None:
    unmoved = ["train.steps=1", "models.policy.optimizer.lr=0"]
    start = main_weights(folder / "start", [*overrides, *unmoved])
    moved = {
        each: main_weights(folder / each, overrides + settings(each)) - start for each in MOMENTS
    }
    for moments in MOMENTS[1:]:
        distance = (moved[moments] - moved["fp32"]).norm() / moved["fp32"].norm()
        print(f"{moments} ends {distance:.1%} of the way moved from where fp32 does")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=["sorting", "sentiment", "drift"])
    parser.add_argument("overrides", nargs="*", help="drift needs data.train")
    parser.add_argument("--jobs", type=int, default=1, help="the runs to make at once")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.comparison == "drift":
            drift(Path(scratch), options.overrides)
        else:
            example = sorting if options.comparison == "sorting" else sentiment
            compare_seeds(example, Path(scratch), options.overrides, options.jobs)


if __name__ == "__main__":
    main()
