"""The examples' servers and agents, on their unchanged packages, in whole training runs."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
from ebb_binary import ROOT, as_overrides, run
from episode_jobs import chatml_model, pieces, samples

CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'


def train_example(tmp_path, package, script, *overrides):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    settings = {
        "output_dir": str(tmp_path / "run"),
        "device": "cpu",
        "train.steps": 2,
        "rollout.top_k": 1,
    }
    settings |= {
        "rollout.prompts_per_step": 2,
        "rollout.samples_per_prompt": 2,
        "data.shuffle": False,
    }
    model = chatml_model(tmp_path / "model", "qwen3", script)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    job = ROOT / "examples" / package / "job.yaml"
    run("train", job, model, *as_overrides(settings), *overrides, env=os.environ | {"PATH": path})
    return samples(tmp_path / "run")


def test_a_verifiers_environment_drives_the_training(tmp_path):
    lines = train_example(tmp_path, "verifiers", ["It may be 5.\n", CALL])
    assert [line["reward"] for line in lines[:2]] == [1, 1]
    assert len(lines) == 8
    for line in lines:
        assert len(pieces(line)) == 5
        assert [each["content"] for each in line["messages"] if each["role"] == "tool"] == ["5"] * 2
