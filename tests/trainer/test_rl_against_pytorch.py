"""Every RL algorithm against plain PyTorch, on single turns."""

import pytest
import torch
from ebb_binary import as_overrides, column, json_lines, on_devices, run, tiny_job
from plain_rl import (
    EVERY_OPTION,
    SAMPLES,
    TEMPERATURE,
    check_updates,
    logprobs_and_entropy,
    sample_of,
)
from plain_training import OPTIMIZER, Trained, flat
from random_models import save_random_model
from transformers import AutoModelForCausalLM


@on_devices
@pytest.mark.parametrize(
    ("architecture", "options", "steps", "epochs", "minibatch"),
    [
        ("gpt2", {}, 1, 3, SAMPLES),
        ("mistral", {"name": "grpo"}, 3, 1, SAMPLES),
        ("gpt2", {"name": "grpo", "kl_in": "reward"}, 2, 2, 2),
        ("llama3", {"name": "dr_grpo"}, 2, 2, 3),
        ("qwen3", {"name": "dapo"}, 2, 2, 3),
        ("qwen2", {"name": "gspo"}, 2, 2, 3),
        ("qwen2", {"name": "gspo", "clip": 0.2, "clip_high": 0.2}, 1, 3, SAMPLES),
        ("llama", {"name": "rloo"}, 2, 1, SAMPLES),
        ("mistral", {"name": "reinforce_pp", "gamma": 0.9}, 2, 1, 3),
        ("qwen2_moe", {}, 2, 1, SAMPLES),
        ("qwen3", {}, 3, 1, SAMPLES),
        ("llama", EVERY_OPTION, 3, 2, 3),
        ("qwen2", {"aggregation": "sequence_sum", "kl_estimator": "k3"}, 2, 1, 2),
        ("llama", {"name": "cispo"}, 2, 2, 3),
        ("qwen2", {"name": "cispo", "clip": 0.1, "clip_high": 0.05}, 1, 3, 3),
        ("qwen3", {"name": "sapo", "tau_negative": 3}, 2, 2, 3),
        ("llama", {"whiten_over": "step", "reward_min": 0.9, "reward_max": 1.1}, 2, 1, 2),
    ],
)
def test_updates_match(tmp_path, device, architecture, options, steps, epochs, minibatch):
    check_updates(tmp_path, device, architecture, options, steps, epochs, minibatch)


@on_devices
@pytest.mark.parametrize("name", ["grpo", "ppo"])
def test_responses_that_are_cut_off_can_be_masked(tmp_path, device, name):
    options = {"name": name, "mask_truncated": True}
    _, lines = check_updates(tmp_path, device, "llama", options, 3, 1, SAMPLES)
    assert {line["finish_reason"] for line in lines} == {"stop", "length"}


def test_a_step_in_which_every_response_is_masked_has_no_gradient(tmp_path):
    run(
        *tiny_job(
            tmp_path,
            "algorithm.mask_truncated=true",
            "rollout={ignore_eos: true, stop: [never]}",
        )
    )
    assert column(tmp_path, "rollout/truncated") == [1] * 3
    assert column(tmp_path, "policy/grad_norm") == [0] * 3


@on_devices
@pytest.mark.parametrize("epochs", [1, 2])
def test_distillation_matches(tmp_path, device, epochs):
    plain = Trained(save_random_model(tmp_path / "policy", "qwen2"))
    teacher = save_random_model(tmp_path / "teacher", "llama", seed=1)
    start = flat(plain.model)
    models = {
        role: {"path": str(tmp_path / role), "init": "pretrained"} for role in ("policy", "teacher")
    }
    job = {
        "device": device,
        "models": models,
        "models.policy.optimizer": OPTIMIZER,
        "rollout": {"prompts_per_step": 2, "samples_per_prompt": 3, "temperature": TEMPERATURE},
        "train": {"steps": 2, "epochs": epochs, "microbatch_tokens": 40, "precision": "fp32"},
        "memory.offload": "all",
    }
    folder = tmp_path / "run"
    run(*tiny_job(folder, *as_overrides(job), name="distill"))

    def logprobs(model, samples):
        return torch.cat([logprobs_and_entropy(model, each)[0] for each in samples])

    lines = json_lines((folder / "samples.jsonl").read_text())
    for step in range(2):
        samples = [sample_of(line) for line in lines if line["step"] == step + 1]
        old = logprobs(plain.model, samples).detach()
        advantages = logprobs(teacher, samples).detach() - old
        updates = []
        for _ in range(epochs):
            ratio = (logprobs(plain.model, samples) - old).exp()
            gain = torch.min(advantages * ratio, advantages * ratio.clamp(0.8, 1.2))
            updates.append(plain.update(-gain.mean()))
        truth = [*torch.tensor(updates).mean(0).tolist(), -advantages.sum().item() / len(samples)]
        ours = [column(folder, name)[step] for name in ("policy/loss", "policy/grad_norm", "kl")]
        assert ours == pytest.approx(truth, rel=1e-3)
    exported = flat(AutoModelForCausalLM.from_pretrained(folder / "policy"))
    assert (exported - flat(plain.model)).norm() < 1e-3 * (flat(plain.model) - start).norm()


@pytest.mark.parametrize(
    ("architecture", "parallel"),
    [
        ("gpt2", {"pipeline": 2, "sharding": "full"}),
        ("llama", {"tensor": 2, "pipeline": 2}),
        ("qwen3_moe", {"tensor": 2, "expert": 2}),
    ],
)
def test_updates_match_when_the_models_are_divided(tmp_path, architecture, parallel):
    check_updates(tmp_path, "cpu", architecture, {}, 2, 1, SAMPLES, parallel)
