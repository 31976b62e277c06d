"""Replays the rollouts of a run through plain RL algorithms, on transformers and torch.optim."""

import json
from types import SimpleNamespace

import pytest
import torch
from ebb_binary import as_overrides, column, json_lines, run, tiny_job
from plain_training import OPTIMIZER, Trained, flat
from random_models import save_random_model
from transformers import AutoModelForCausalLM

TOKENS = 257  # The rows after these have no token.
TEMPERATURE = 0.7
SAMPLES, GROUP, CAP = 6, 3, 12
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
    "overlong_buffer": 0,
    "importance_sampling": "none",
    "importance_limit": 2.0,
    "importance_overflow": "truncate",
    "whiten_over": "minibatch",
    "reward_min": -1e9,
    "reward_max": 1e9,
    "mask_truncated": False,
    "tau_positive": 1.0,
    "tau_negative": 1.05,
}
EVERY_OPTION = {
    "kl_estimator": "k2",
    "kl_target": 0.5,
    "gamma": 0.9,
    "clip": 0.1,
    "clip_high": 0.2,
    "dual_clip": 1.1,
    "value_clip": 0.05,
    "entropy_coef": 0.02,
    "aggregation": "sequence_mean",
}
GRPO = {"kl_in": "loss", "kl_estimator": "k3", "aggregation": "sequence_mean"}
# What each algorithm's name alone has to stand for.
BY_NAME = {
    "grpo": GRPO,
    "dr_grpo": GRPO | {"aggregation": "capped_sum"},
    "dapo": GRPO | {"aggregation": "token_mean", "clip_high": 0.28, "overlong_buffer": 2},
    "gspo": GRPO | {"clip": 3e-4, "clip_high": 4e-4},
    "cispo": GRPO | {"aggregation": "token_mean", "clip": 1, "clip_high": 4},
    "sapo": GRPO,
}
KL = {"k1": lambda d: d, "k2": lambda d: d * d / 2, "k3": lambda d: (-d).exp() + d - 1}
AGGREGATE = {
    "token_mean": lambda rows: torch.cat(rows).mean(),
    "sequence_mean": lambda rows: torch.stack([row.mean() for row in rows]).mean(),
    "capped_sum": lambda rows: torch.cat(rows).sum() / (len(rows) * CAP),
    "sequence_sum": lambda rows: torch.stack([row.sum() for row in rows]).mean(),
}


def sample_of(line):
    """All that the policy has not sampled is only context."""
    response = torch.tensor(line["response_ids"])
    sampled = torch.tensor(line.get("loss_mask", [1] * len(response))).nonzero()[:, 0]
    return SimpleNamespace(
        ids=torch.tensor([line["prompt_ids"] + line["response_ids"]]),
        response=response[sampled],
        before_response=sampled + len(line["prompt_ids"]) - 1,
    )


def logprobs_and_entropy(model, sample):
    logits = model(sample.ids).logits[0, sample.before_response, :TOKENS]
    distribution = torch.distributions.Categorical(logits=logits / TEMPERATURE)
    return distribution.log_prob(sample.response), distribution.entropy()


def values_of(critic, sample):
    return critic.score(critic.base_model(sample.ids).last_hidden_state)[
        0, sample.before_response, 0
    ]


class PlainRl:
    def __init__(self, folder, architecture, settings):
        self.policy = Trained(save_random_model(folder / "policy", architecture))
        self.reference = save_random_model(folder / "reference", architecture, seed=1)
        self.critic = Trained(save_random_model(folder / "critic", architecture, labels=1, seed=2))
        self.reward = save_random_model(folder / "reward", "llama", labels=2, seed=3)
        self.settings = SimpleNamespace(**settings)

    def importance(self, log_ratios):
        settings = self.settings
        if settings.importance_sampling == "none":
            return 1
        ratios = (log_ratios if settings.importance_sampling == "token" else log_ratios.sum()).exp()
        if settings.importance_overflow == "mask":
            return ratios * (ratios <= settings.importance_limit)
        return ratios.clamp(max=settings.importance_limit)

    @torch.no_grad()
    def experience(self, line):
        settings = self.settings
        sample = sample_of(line)
        sample.old = logprobs_and_entropy(self.policy.model, sample)[0]
        sample.reference = logprobs_and_entropy(self.reference, sample)[0]
        sample.values = values_of(self.critic.model, sample)
        sample.score = 2 * self.reward(sample.ids).logits[0].softmax(0)[1]
        sample.score += line["rewards"].get("environment", 0)
        sample.weights = self.importance(sample.old - line.get("sampler_logprobs", sample.old))
        sample.kl = KL[settings.kl_estimator](sample.old - sample.reference)
        rewards = -settings.kl_coef * sample.kl * (settings.kl_in == "reward")
        rewards[-1] += sample.score.clamp(settings.reward_min, settings.reward_max)
        sample.is_masked = settings.mask_truncated and line["finish_reason"] == "length"
        if buffer := settings.overlong_buffer:
            rewards[-1] -= max(0, len(rewards) - (CAP - buffer)) / buffer
        sample.total = rewards.sum()
        if settings.name == "reinforce_pp":
            sample.values = torch.zeros_like(rewards)
            settings.lam = 1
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
        advantages = advantages * sample.weights
        ratio = (logprobs - sample.old).exp()
        if settings.name == "gspo":
            ratio = (logprobs - sample.old).mean().exp()
        gain = torch.min(
            advantages * ratio, advantages * ratio.clamp(1 - settings.clip, 1 + settings.clip_high)
        )
        if settings.dual_clip:
            gain = torch.where(
                advantages < 0, torch.max(gain, settings.dual_clip * advantages), gain
            )
        (gradient,) = torch.autograd.grad(gain.sum(), ratio, retain_graph=True)
        clipped = (gradient == 0) & (advantages != 0)
        if settings.name == "cispo":
            weight = ratio.detach().clamp(1 - settings.clip, 1 + settings.clip_high)
            gain, clipped = weight * advantages * logprobs, weight != ratio
        if settings.name == "sapo":
            tau = settings.tau_positive if advantages > 0 else settings.tau_negative
            gain, clipped = 4 / tau * torch.sigmoid(tau * (ratio - 1)) * advantages, ratio < 0
        self.clipped.append(clipped.expand_as(logprobs))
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
        in_group = totals - totals.mean(1, True)
        if settings.name == "rloo":
            in_group = totals - (totals.sum(1, True) - totals) / (GROUP - 1)
        elif settings.name != "dr_grpo":
            in_group /= totals.std(1, keepdim=True) + 1e-6
        updates = []
        clipped_by_update = []
        for start in list(range(0, len(samples), minibatch)) * epochs:
            self.clipped = []
            clipped_by_update.append(self.clipped)
            part = samples[start : start + minibatch]
            if settings.name not in ("ppo", "reinforce_pp"):
                losses = [
                    self.policy_loss(each, in_group.flatten()[start + i])
                    for i, each in enumerate(part)
                    if not each.is_masked
                ]
                updates.append(self.policy.update(aggregate(losses)))
                continue
            part = [each for each in part if not each.is_masked]
            whitened = samples if settings.whiten_over == "step" else part
            variance, mean = torch.var_mean(torch.cat([each.advantages for each in whitened]))
            losses = [
                self.policy_loss(each, (each.advantages - mean) / (variance + 1e-8).sqrt())
                for each in part
            ]
            updates.append(self.policy.update(aggregate(losses)))
            if settings.name == "ppo":
                updates[-1] += self.critic.update(
                    aggregate([self.value_loss(each) for each in part])
                )
        names = ("policy/loss", "policy/grad_norm", "critic/loss", "critic/grad_norm")
        metrics = dict(zip(names, torch.tensor(updates).mean(0).tolist(), strict=False))
        metrics["policy/clip_fraction"] = sum(
            torch.cat(each).float().mean().item() for each in clipped_by_update
        ) / len(updates)
        kept = [each for each in samples if not each.is_masked]
        metrics["kl"] = sum(each.kl.sum().item() for each in kept) / len(kept)
        metrics["rollout/response_tokens"] = sum(len(each.old) for each in samples) / len(samples)
        metrics["reward/mean"] = sum(each.score.item() for each in samples) / len(samples)
        if settings.kl_target:
            error = min(max(metrics["kl"] / settings.kl_target - 1, -0.2), 0.2)
            settings.kl_coef *= 1 + error * len(samples) / settings.kl_horizon
        return metrics


def check_updates(
    tmp_path,
    device,
    architecture,
    options,
    steps,
    epochs,
    minibatch,
    parallel=None,
    overrides=(),
    prepare=None,
):
    """`prepare(policy, lines)` may add to the lines of each step, before its update."""
    plain = PlainRl(
        tmp_path, architecture, DEFAULTS | BY_NAME.get(options.get("name"), {}) | options
    )
    start = flat(plain.policy.model)
    # Many stop tokens make the responses' lengths differ.
    (tmp_path / "policy/generation_config.json").write_text(
        json.dumps({"eos_token_id": list(range(0, 256, 8))})
    )
    job = {
        "device": device,
        "algorithm": {key: DEFAULTS[key] for key in ("kl_coef", "kl_horizon")} | options,
        "parallel": parallel,
        "models": {
            "policy": {"path": f"{tmp_path}/policy", "init": "pretrained", "optimizer": OPTIMIZER},
            "reference": {"path": f"{tmp_path}/reference"},
            "critic": {"path": f"{tmp_path}/critic", "optimizer": OPTIMIZER},
        },
        "rewards": [{"model": f"{tmp_path}/reward", "label": "LABEL_1", "weight": 2}],
        "rollout": {
            "prompts_per_step": SAMPLES // GROUP,
            "samples_per_prompt": GROUP,
            "max_new_tokens": CAP,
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
    run(*tiny_job(folder, *as_overrides(job), *overrides), "--nproc", 4 if parallel else 1)

    lines = json_lines((folder / "samples.jsonl").read_text())
    assert len({len(line["response_ids"]) for line in lines}) > 1
    for step in range(steps):
        of_step = lines[step * SAMPLES : (step + 1) * SAMPLES]
        if prepare:
            prepare(plain.policy.model, of_step)
        for name, truth in plain.step(of_step, epochs, minibatch).items():
            assert column(folder, name)[step] == pytest.approx(truth, rel=1e-3, abs=1e-5), (
                step,
                name,
            )
    exported = flat(AutoModelForCausalLM.from_pretrained(folder / "policy"))
    trained = flat(plain.policy.model)
    assert (exported - trained).norm() < 1e-3 * (trained - start).norm()
    return folder, lines
