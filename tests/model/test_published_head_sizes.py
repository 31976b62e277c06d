"""Small models with the head sizes of the published ones, which select the GPU's fast kernels."""

import json
import random

import pytest
import torch
from ebb_binary import answers, column, needs_gpu, run
from random_models import ARCHITECTURES, save_random_model
from running_jobs import REWARD_SCRIPT

pytestmark = needs_gpu

DELTA_NET = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
HEADS = {
    "gemma3_text": {"head_dim": 256, "query_pre_attn_scalar": 256},
    "gemma4_text": {"head_dim": 256, "global_head_dim": 512},
    "glm4_moe": {"head_dim": 128, "moe_intermediate_size": 16},
    "gpt_oss": {"head_dim": 64},
    "olmo3": {"head_dim": 128},
    "phi3": {"head_dim": 96},
    "qwen3_5_moe_text": DELTA_NET,
    "qwen3_5_text": DELTA_NET,
    "smollm3": {"head_dim": 128},
}


@pytest.fixture(params=HEADS)
def model(request, tmp_path, monkeypatch):
    model_type, settings = ARCHITECTURES[request.param]
    monkeypatch.setitem(ARCHITECTURES, "wide", (model_type, settings | HEADS[request.param]))
    return save_random_model(tmp_path / "model", "wide").cuda()


@torch.no_grad()
def logprobs_of(model, ids):
    logprobs = model(ids).logits[:, :-1].float().log_softmax(-1)
    return logprobs.gather(2, ids[:, 1:, None])[..., 0].cpu()


def test_bf16_is_no_further_from_fp32_than_in_transformers(tmp_path, model, record_property):
    """With experts, a few flipped choices make much of the error, so it takes many tokens."""
    sequences = [random.Random(seed).choices(range(256), k=200) for seed in range(256)]
    ids = torch.tensor(sequences).cuda()
    truth = logprobs_of(model, ids)
    rounded = type(model).from_pretrained(tmp_path / "model", dtype=torch.bfloat16).cuda()
    theirs = (logprobs_of(rounded, ids) - truth).abs().mean().item()
    records = [{"ids": each} for each in sequences]
    lines = answers("score", tmp_path / "model", records, "--device", "cuda", "--precision", "bf16")
    ours = (torch.tensor([line["logprobs"] for line in lines]) - truth).abs().mean().item()
    record_property("errors", f"{ours:.4f} in Ebb, {theirs:.4f} in transformers")
    assert ours <= theirs


def test_a_rollout_in_bf16_decodes_what_the_update_scores(tmp_path, model, record_property):
    """The responses are long enough for the sliding layers to keep rings."""
    (tmp_path / "prompts.jsonl").write_text(
        '{"prompt": "The tide goes out twice a day, and"}\n' * 2
    )
    (tmp_path / "reward.sh").write_text(REWARD_SCRIPT)
    rollout = {"prompts_per_step": 2, "samples_per_prompt": 4, "max_new_tokens": 100}
    has_experts = any("experts" in name for name, _ in model.named_parameters())
    job = {
        "device": "cuda",
        "output_dir": str(tmp_path / "run"),
        "algorithm": {"name": "grpo"},
        "models": {"policy": {"path": "model"}},
        "rewards": [{"command": ["sh", "reward.sh"]}],
        "data": {"train": "prompts.jsonl"},
        "rollout": rollout | {"routing_replay": has_experts},
        "train": {"steps": 2, "precision": "bf16"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    run("train", tmp_path / "job.yaml")
    gap = max(column(tmp_path / "run", "rollout/logprob_gap"))
    record_property("gap", f"{gap:.4f}")
    assert gap < 0.03
    assert min(column(tmp_path / "run", "policy/grad_norm")) > 0
