"""Runs that the tests of every quantized file format make."""

import json

from ebb_binary import as_overrides, column, run, tiny_job
from transformers import AutoModelForCausalLM


def export_in_bf16(folder, output):
    """The weights that two tensor ranks export after a step that changes nothing."""
    job = {
        "models.policy": {"path": str(folder), "init": "pretrained", "optimizer": {"lr": 0}},
        "train": {"steps": 1, "precision": "bf16"},
        "parallel.tensor": 2,
    }
    run(*tiny_job(output, *as_overrides(job), name="sft"), "--nproc", 2)
    assert "quantization_config" not in json.loads((output / "policy/config.json").read_text())
    return AutoModelForCausalLM.from_pretrained(output / "policy").state_dict()


def assert_streams_from_its_files(folder, output):
    """The policy is loaded and its reference is streamed, so their divergence starts at 0."""
    job = {
        "models.policy": {"path": str(folder), "init": "pretrained"},
        "train.steps": 1,
        "memory": {"offload": "all", "stream_layers": "always", "host_budget": "600kB"},
        "memory.disk_path": str(output / "disk"),
    }
    log = run(*tiny_job(output / "run", *as_overrides(job), name="grpo")).stderr
    assert "the weights of reference from its files" in log
    assert column(output / "run", "kl") == [0]
