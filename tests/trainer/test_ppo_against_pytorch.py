"""Replays the rollouts of a run through plain PPO and GRPO, on transformers and torch.optim."""

import json
from types import SimpleNamespace

import pytest
import torch
from ebb_binary import column, json_lines, on_devices, run, tiny_job
from random_models import save_random_model
from transformers import AutoModelForCausalLM

TOKENS = 257  # The rows after these have no token.
TEMPERATURE = 0.7
SAMPLES, GROUP = 6, 3
OPTIMIZER = {"lr": 1e-3, "weight_decay": 0.1, "eps": 1e-5, "max_grad_norm": 0.5}
DEFAULTS = {
    "kl_coef": 0.2,
    "kl_estimator": "k1",
    "kl_target": None,
    "kl_horizon": 12,
    "kl_in": "reward",
    "name": "ppo",
    "gamma": 1.0,
    "lam": 0.95,
    "clip": 0.2,
    "clip_high": 0.2,
    "dual_clip": None,
    "value_clip": 0.2,
    "entropy_coef": 0.0,
    "aggregation": "token_mean",
}
EVERY_OPTION = {
    "kl_estimator": "k2",
    "kl_target": 0.5,
    "gamma": 0.9,
    "clip": 0.1,
    "dual_clip": 1.1,
    "value_clip": 0.05,
    "entropy_coef": 0.02,
    "aggregation": "sequence_mean",
}
GRPO = {"name": "grpo", "kl_in": "loss", "kl_estimator": "k3", "aggregation": "sequence_mean"}
KL = {"k1": lambda d: d, "k2": lambda d: d * d / 2, "k3": lambda d: (-d).exp() + d - 1}
AGGREGATE = {
    "token_mean": lambda rows: torch.cat(rows).mean(),
    "sequence_mean": lambda rows: torch.stack([row.mean() for row in rows]).mean(),
    "sequence_sum": lambda rows: torch.stack([row.sum() for row in rows]).mean(),
}


def logprobs_and_entropy(model, sample):
    logits = model(sample.ids).logits[0, sample.before_response, :TOKENS]
    distribution = torch.distributions.Categorical(logits=logits / TEMPERATURE)
    return distribution.log_prob(sample.response), distribution.entropy()


def values_of(critic, sample):
    return critic.score(critic.base_model(sample.ids).last_hidden_state)[
        0, sample.before_response, 0
    ]


class Trained:
    def __init__(self, model):
        self.model = model
        groups = [
            {"params": [each for each in model.parameters() if each.dim() > 1]},
            {"params": [each for each in model.parameters() if each.dim() == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, **{key: OPTIMIZER[key] for key in ("lr", "weight_decay", "eps")}
        )

    def update(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), OPTIMIZER["max_grad_norm"])
        self.optimizer.step()
        return loss.item(), norm.item()


class PlainPpo:
    def __init__(self, folder, architecture, settings):
        self.policy = Trained(save_random_model(folder / "policy", architecture))
        self.reference = save_random_model(folder / "reference", architecture, seed=1)
        self.critic = Trained(save_random_model(folder / "critic", architecture, labels=1, seed=2))
        self.reward = save_random_model(folder / "reward", "llama", labels=2, seed=3)
        self.settings = SimpleNamespace(**settings)

    @torch.no_grad()
    def experience(self, line):
        settings = self.settings
        sample = SimpleNamespace(
            ids=torch.tensor([line["prompt_ids"] + line["response_ids"]]),
            response=torch.tensor(line["response_ids"]),
            before_response=slice(len(line["prompt_ids"]) - 1, -1),
        )
        sample.old = logprobs_and_entropy(self.policy.model, sample)[0]
        sample.reference = logprobs_and_entropy(self.reference, sample)[0]
        sample.values = values_of(self.critic.model, sample)
        sample.score = 2 * self.reward(sample.ids).logits[0].softmax(0)[1]
        sample.kl = KL[settings.kl_estimator](sample.old - sample.reference)
        rewards = -settings.kl_coef * sample.kl * (settings.kl_in == "reward")
        rewards[-1] += sample.score
        sample.total = rewards.sum()
        sample.advantages = (
            rewards
            + settings.gamma * torch.cat([sample.values[1:], torch.zeros(1)])
            - sample.values
        )
        for t in reversed(range(len(rewards) - 1)):
            sample.advantages[t] += settings.gamma * settings.lam * sample.advantages[t + 1]
        sample.returns = sample.advantages + sample.values
        return sample

    def policy_loss(self, sample, advantages):
        settings = self.settings
        logprobs, entropy = logprobs_and_entropy(self.policy.model, sample)
        ratio = (logprobs - sample.old).exp()
        gain = torch.min(
            advantages * ratio, advantages * ratio.clamp(1 - settings.clip, 1 + settings.clip_high)
        )
        if settings.dual_clip:
            gain = torch.where(
                advantages < 0, torch.max(gain, settings.dual_clip * advantages), gain
            )
        kl = KL[settings.kl_estimator](logprobs - sample.reference) * (settings.kl_in == "loss")
        return -gain - settings.entropy_coef * entropy + settings.kl_coef * kl

    def value_loss(self, sample):
        values = values_of(self.critic.model, sample)
        clipped = sample.values + (values - sample.values).clamp(
            -self.settings.value_clip, self.settings.value_clip
        )
        return torch.max((values - sample.returns) ** 2, (clipped - sample.returns) ** 2) / 2

    def step(self, lines, epochs, minibatch):
        settings = self.settings
        samples = [self.experience(line) for line in lines]
        aggregate = AGGREGATE[settings.aggregation]
        totals = torch.stack([each.total for each in samples]).view(-1, GROUP)
        in_group = (totals - totals.mean(1, True)) / (totals.std(1, keepdim=True) + 1e-6)
        updates = []
        for start in list(range(0, len(samples), minibatch)) * epochs:
            part = samples[start : start + minibatch]
            if settings.name == "grpo":
                losses = [
                    self.policy_loss(each, in_group.flatten()[start + i])
                    for i, each in enumerate(part)
                ]
                updates.append(self.policy.update(aggregate(losses)))
                continue
            variance, mean = torch.var_mean(torch.cat([each.advantages for each in part]))
            losses = [
                self.policy_loss(each, (each.advantages - mean) / (variance + 1e-8).sqrt())
                for each in part
            ]
            value_losses = [self.value_loss(each) for each in part]
            updates.append(
                self.policy.update(aggregate(losses)) + self.critic.update(aggregate(value_losses))
            )
        names = ("policy/loss", "policy/grad_norm", "critic/loss", "critic/grad_norm")
        metrics = dict(zip(names, torch.tensor(updates).mean(0).tolist(), strict=False))
        metrics["kl"] = sum(each.kl.sum().item() for each in samples) / len(samples)
        metrics["reward/mean"] = sum(each.score.item() for each in samples) / len(samples)
        if settings.kl_target:
            error = min(max(metrics["kl"] / settings.kl_target - 1, -0.2), 0.2)
            settings.kl_coef *= 1 + error * len(samples) / settings.kl_horizon
        return metrics


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


@on_devices
@pytest.mark.parametrize(
    ("architecture", "options", "steps", "epochs", "minibatch"),
    [
        ("gpt2", {}, 1, 3, SAMPLES),
        ("mistral", GRPO, 3, 1, SAMPLES),
        ("gpt2", GRPO | {"kl_in": "reward"}, 2, 2, 2),
        ("qwen3", {}, 3, 1, SAMPLES),
        ("llama", EVERY_OPTION, 3, 2, 3),
        ("qwen2", {"aggregation": "sequence_sum", "kl_estimator": "k3"}, 2, 1, 2),
    ],
)
def test_updates_match(tmp_path, device, architecture, options, steps, epochs, minibatch):
    plain = PlainPpo(tmp_path, architecture, DEFAULTS | options)
    start = flat(plain.policy.model)
    # Many stop tokens make the responses' lengths differ.
    (tmp_path / "policy/generation_config.json").write_text(
        json.dumps({"eos_token_id": list(range(0, 256, 8))})
    )
    job = {
        "device": device,
        "algorithm": DEFAULTS | options,
        "models": {
            "policy": {"path": f"{tmp_path}/policy", "init": "pretrained", "optimizer": OPTIMIZER},
            "reference": {"path": f"{tmp_path}/reference"},
            "critic": {"path": f"{tmp_path}/critic", "optimizer": OPTIMIZER},
        },
        "rewards": [{"model": f"{tmp_path}/reward", "label": "LABEL_1", "weight": 2}],
        "rollout": {
            "prompts_per_step": SAMPLES // GROUP,
            "samples_per_prompt": GROUP,
            "max_new_tokens": 12,
            "temperature": TEMPERATURE,
        },
        "train": {
            "steps": steps,
            "epochs": epochs,
            "minibatch_samples": minibatch,
            "microbatch_tokens": 50,
            "precision": "fp32",
        },
        "memory": {"offload": "all"},
    }
    folder = tmp_path / "run"
    run(*tiny_job(folder, *(f"{key}={json.dumps(value)}" for key, value in job.items())))

    lines = json_lines((folder / "samples.jsonl").read_text())
    assert len({len(line["response_ids"]) for line in lines}) > 1
    for step in range(steps):
        for name, truth in plain.step(
            lines[step * SAMPLES : (step + 1) * SAMPLES], epochs, minibatch
        ).items():
            assert column(folder, name)[step] == pytest.approx(truth, rel=1e-3, abs=1e-5), (
                step,
                name,
            )
    exported = flat(AutoModelForCausalLM.from_pretrained(folder / "policy"))
    trained = flat(plain.policy.model)
    assert (exported - trained).norm() < 1e-3 * (trained - start).norm()
