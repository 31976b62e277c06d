"""Exports in several files, against transformers."""

import json

import pytest
import torch
from ebb_binary import answers, run, tiny_job
from random_models import save_random_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

LIMIT = 50_000


@pytest.mark.parametrize(
    ("name", "settings"),
    [("sft", ("parallel.tensor=2", "models.policy.lora.rank=2")), ("moe", ("parallel.expert=2",))],
)
def test_shards_hold_the_model_of_a_single_file(tmp_path, name, settings):
    folder = tmp_path / "run"
    job = tiny_job(folder, "train={steps: 1, export_shard_size: 50KB}", *settings, name=name)
    run(*job, "--nproc", 2)
    run("export", folder, tmp_path / "single")
    run("export", folder, tmp_path / "again", "--shard-size", "0.05MB")
    sharded = folder / "policy"
    assert not (sharded / "model.safetensors").exists()
    assert not (tmp_path / "single/model.safetensors.index.json").exists()
    whole = load_file(tmp_path / "single/model.safetensors")

    index = json.loads((sharded / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(each.nbytes for each in whole.values())
    assert index["weight_map"].keys() == whole.keys()
    files = sorted(set(index["weight_map"].values()))
    assert len(files) > 2
    for number, file in enumerate(files, 1):
        assert file == f"model-{number:05}-of-{len(files):05}.safetensors"
        assert (sharded / file).read_bytes() == (tmp_path / "again" / file).read_bytes()
        tensors = load_file(sharded / file)
        assert len(tensors) == 1 or sum(each.nbytes for each in tensors.values()) <= LIMIT
        assert all(torch.equal(tensor, whole[key]) for key, tensor in tensors.items())

    ids = torch.tensor([5, 17, 3, 90])
    model, found = AutoModelForCausalLM.from_pretrained(sharded, output_loading_info=True)
    assert not found["missing_keys"]
    truth = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None]).flatten()
    scored = answers("score", sharded, [{"ids": ids.tolist()}], "--device", "cpu")
    assert scored[0]["logprobs"] == pytest.approx(truth.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "layout", ["parallel.tensor=2", "parallel.sharding=full", "memory.stream_layers=always"]
)
def test_a_tensor_that_crosses_ranks_in_pieces_is_exported_as_it_was_loaded(tmp_path, layout):
    # The embeddings take 34 MiB, and a piece at most 32.
    save_random_model(tmp_path / "model", "qwen3", changes={"vocab_size": 140_003})
    policy = f"models.policy={{path: {tmp_path / 'model'}, init: pretrained}}"
    run(*tiny_job(tmp_path / "run", policy, "train.steps=0", layout, name="sft"), "--nproc", 2)
    given, exported = (
        load_file(tmp_path / folder / "model.safetensors") for folder in ("model", "run/policy")
    )
    assert exported.keys() == given.keys()
    assert all(torch.equal(exported[name], tensor) for name, tensor in given.items())


def test_a_shard_size_that_cannot_be_used_is_named(tmp_path):
    run(*tiny_job(tmp_path / "run", "checkpoint.final=false", name="sft"))
    export = ("export", tmp_path / "run", tmp_path / "copy", "--shard-size")
    for size in ("", "GB", "-1GB", "nan", "5 parsecs"):
        assert "--shard-size" in run(*export, size, status=2).stderr
    assert "--shard-size has no effect" in run(*export, "50KB").stderr
