"""Compares training with bf16 and int8 moments with training with fp32 moments.

`sorting` and `sentiment` run that example with three seeds. `drift` makes 200 small SFT updates,
and measures how far the main weights end from where fp32 moments take them.
Further arguments are overrides for every job.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from run import BINARY, output_of
from safetensors.torch import load_file
from seeds import compare_seeds

MOMENTS = ("fp32", "bf16", "int8")


def settings(moments: str) -> list[str]:
    return [f"models.{role}.optimizer.moments={moments}" for role in ("policy", "critic")]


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
            variants = {each: settings(each) + options.overrides for each in MOMENTS}
            compare_seeds(options.comparison, Path(scratch), variants, options.jobs)


if __name__ == "__main__":
    main()
