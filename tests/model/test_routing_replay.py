"""With rollout.routing_replay, every update routes tokens to the experts that the rollout chose."""

import copy
import json

import pytest
import torch
from ebb_binary import as_overrides, json_lines, run
from plain_training import OPTIMIZER
from random_models import save_random_model
from running_jobs import REWARD_SCRIPT
from transformers import AutoModelForCausalLM, AutoTokenizer

GROUP = 3
EPOCHS = 2
ADAM = {"lr": 0.1, "eps": 0.01}


def write_job(folder, architecture):
    model = save_random_model(folder / "model", architecture)
    (folder / "prompts.jsonl").write_text('{"prompt": "The tide goes out twice a day"}\n')
    (folder / "reward.sh").write_text(REWARD_SCRIPT)
    policy = {"path": "model", "optimizer": OPTIMIZER | ADAM | {"weight_decay": 0}}
    rollout = {"prompts_per_step": 1, "samples_per_prompt": GROUP, "max_new_tokens": 9}
    job = {
        "device": "cpu",
        "output_dir": str(folder / "run"),
        "algorithm": {"name": "grpo", "kl_coef": 0},
        "models": {"policy": policy},
        "rewards": [{"command": ["sh", "reward.sh"]}],
        "data": {"train": "prompts.jsonl"},
        "rollout": rollout | {"routing_replay": True},
        "train": {"steps": 1, "epochs": EPOCHS},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return model


def weights_of(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def train(model, samples, vocabulary, replays):
    """GRPO's updates in transformers. With `replays`, each router repeats its first choices."""
    first_choices = {}

    def route(router, _, outputs):
        logits, _, chosen = outputs
        chosen = first_choices.setdefault((router, index), chosen)
        return logits, logits.gather(1, chosen).softmax(1), chosen

    for layer in model.model.layers if replays else []:
        layer.mlp.gate.register_forward_hook(route)
    rewards = torch.tensor([float(sample["reward"]) for sample in samples])
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
    optimizer = torch.optim.Adam(model.parameters(), **ADAM)
    old = {}
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        for index, sample in enumerate(samples):
            response = sample["response_ids"]
            logits = model(torch.tensor([sample["prompt_ids"] + response[:-1]])).logits[0]
            logprobs = logits[-len(response) :, :vocabulary].log_softmax(-1)
            logprobs = logprobs[range(len(response)), response]
            ratios = (logprobs - old.setdefault(index, logprobs.detach())).exp()
            gains = torch.stack([ratios, ratios.clamp(0.8, 1.2)]) * advantages[index]
            (-gains.min(0).values.mean() / GROUP).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), OPTIMIZER["max_grad_norm"])
        optimizer.step()
    return weights_of(model)


@pytest.mark.parametrize("settings", [{}, {"train.recompute": "full", "rollout.cache_tokens": 48}])
def test_later_updates_take_the_experts_of_the_rollout(tmp_path, settings):
    model = write_job(tmp_path, "qwen3_moe")
    run("train", tmp_path / "job.yaml", *as_overrides(settings))
    samples = json_lines((tmp_path / "run/samples.jsonl").read_text())
    vocabulary = len(AutoTokenizer.from_pretrained(tmp_path / "model"))
    exported = weights_of(AutoModelForCausalLM.from_pretrained(tmp_path / "run/policy"))
    moved = (exported - weights_of(model)).norm()
    replayed, free = (
        train(copy.deepcopy(model), samples, vocabulary, each) for each in (True, False)
    )
    assert (exported - replayed).norm() < 0.001 * moved
    assert (exported - free).norm() > 0.02 * moved


def test_a_policy_without_experts_is_refused(tmp_path):
    write_job(tmp_path, "qwen3")
    message = run("plan", tmp_path / "job.yaml", status=2).stderr
    assert "rollout.routing_replay" in message
    assert "no experts" in message
