"""Compares training with FP8 matmuls with training in bf16.

`sorting` and `sentiment` run that example with three seeds, and further arguments are overrides for
every job. `errors MODEL FILE` measures how far a model's log-probabilities, and its gradient in one
SFT update, are from fp32's. Each line of the file has a "text".
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from run import BINARY, output_of
from safetensors.torch import load_file
from seeds import compare_seeds

PRECISIONS = {
    "fp32": ["train.precision=fp32"],
    "bf16": ["train.precision=bf16"],
    "fp8": ["train.precision=bf16", "train.matmul_precision=fp8"],
}


def logprobs(model: str, texts: Path, precision: str) -> torch.Tensor:
    command = [BINARY, "score", "--model", model, "--precision", precision]
    output = subprocess.check_output(command, input=texts.read_bytes())
    return torch.cat([torch.tensor(json.loads(line)["logprobs"]) for line in output.splitlines()])


def gradient(model: str, texts: Path, precision: str, folder: Path) -> torch.Tensor:
    """After one update without clipping, Adam's first moment is a multiple of the gradient."""
    job = {
        "algorithm": {"name": "sft"},
        "models": {"policy": {"path": model, "optimizer": {"max_grad_norm": 1e30}}},
        "data": {"train": str(texts.resolve())},
        "train": {
            "steps": 1,
            "examples_per_step": len(texts.read_text().splitlines()),
            "export": False,
        },
    }
    file = folder / "job.yaml"
    file.write_text(json.dumps(job))
    output_of(BINARY, "train", file, f"output_dir={folder / precision}", *PRECISIONS[precision])
    tiles = load_file(next((folder / precision).glob("checkpoints/*/rank-0.safetensors")))
    return torch.cat(
        [tiles[name].flatten() for name in sorted(tiles) if "/exp_avg/" in name]
    ).double()


def errors(model: str, texts: Path, folder: Path) -> None:
    model = str(Path(model).resolve()) if Path(model).exists() else model
    true_scores, true_gradient = (
        logprobs(model, texts, "fp32"),
        gradient(model, texts, "fp32", folder),
    )
    for precision in ("bf16", "fp8"):
        difference = logprobs(model, texts, precision) - true_scores
        own = gradient(model, texts, precision, folder)
        print(
            f"{precision}: {len(difference)} log-probabilities are off by",
            f"{difference.abs().mean():.4f} on average,",
            f"and their mean by {difference.mean():+.4f}. The gradient is off by",
            f"{(own - true_gradient).norm() / true_gradient.norm():.1%} in L2, and its cosine is",
            f"{torch.cosine_similarity(own, true_gradient, 0):.4f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=["sorting", "sentiment", "errors"])
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--jobs", type=int, default=1, help="the runs to make at once")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.comparison == "errors":
            model, texts = options.arguments
            errors(model, Path(texts), Path(scratch))
        else:
            variants = {each: PRECISIONS[each] + options.arguments for each in ("bf16", "fp8")}
            compare_seeds(options.comparison, Path(scratch), variants, options.jobs)


if __name__ == "__main__":
    main()
