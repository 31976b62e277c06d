"""Updates on episodes and on partial rollouts, replayed in plain PyTorch."""

import copy

import pytest
import torch
from ebb_binary import as_overrides, column, on_devices
from echo_model import write_jsonl
from episode_jobs import game
from plain_rl import GROUP, SAMPLES, check_updates, logprobs_and_entropy, sample_of


def check_episodes(tmp_path, device, architecture, options, epochs=1, parallel=None):
    overrides = [game(tmp_path, "--own-prompts"), "rollout.max_episode_tokens=128"]
    folder, lines = check_updates(
        tmp_path, device, architecture, options, 2, epochs, SAMPLES // epochs, parallel, overrides
    )
    assert {len(line["messages"]) for line in lines} == {3, 5, 7}
    assert max(column(folder, "rollout/logprob_gap")) < 1e-5


@on_devices
@pytest.mark.parametrize(
    ("architecture", "options", "epochs"),
    [
        ("qwen3", {"name": "grpo"}, 1),
        ("mistral", {"gamma": 0.9, "entropy_coef": 0.02}, 1),
        ("qwen2", {"name": "gspo"}, 2),
        ("gpt2", {"name": "rloo"}, 1),
    ],
)
def test_updates_on_episodes_match(tmp_path, device, architecture, options, epochs):
    check_episodes(tmp_path, device, architecture, options, epochs)


@pytest.mark.parametrize(
    ("architecture", "parallel"),
    [("llama", {"tensor": 2, "pipeline": 2}), ("qwen3_moe", {"expert": 2, "sharding": "full"})],
)
def test_updates_on_episodes_match_when_the_models_are_divided(tmp_path, architecture, parallel):
    check_episodes(tmp_path, "cpu", architecture, {}, parallel=parallel)


class Samplers:
    """Works out which weights have sampled each token. On the CPU all rows gain a token at a time,
    and a rollout lasts until the last response of its batch has ended."""

    def __init__(self):
        self.rollouts = []
        self.stale_tokens = 0

    def first_step(self, line):
        return max(0, line["label"] // (SAMPLES // GROUP) - 1)

    @torch.no_grad()
    def __call__(self, policy, lines):
        rollout = {"policy": copy.deepcopy(policy), "tokens": 0}
        for line in lines:
            sample = sample_of(line)
            logprobs = logprobs_and_entropy(policy, sample)[0]
            start = 0
            for earlier in self.rollouts[self.first_step(line) :]:
                end = start + earlier["tokens"]
                logprobs[start:end] = logprobs_and_entropy(earlier["policy"], sample)[0][start:end]
                start = min(end, len(logprobs))
            line["sampler_logprobs"] = logprobs
            self.stale_tokens += start
            rollout["tokens"] = max(rollout["tokens"], len(logprobs) - start)
        self.rollouts.append(rollout)


@pytest.mark.parametrize(
    "options",
    [
        {"name": "grpo", "importance_sampling": "token", "importance_limit": 1.1},
        {"importance_sampling": "token", "importance_limit": 1.1, "importance_overflow": "mask"},
        {"name": "grpo", "importance_sampling": "sequence", "importance_limit": 1.5},
    ],
)
def test_stale_tokens_get_their_importance_weights(tmp_path, options):
    data = write_jsonl(
        tmp_path / "data.jsonl", [{"prompt": f"No. {i}", "label": i} for i in range(8)]
    )
    settings = {
        "data": {"train": str(data), "shuffle": False, "label_key": "label"},
        "rollout": {"partial": True, "max_staleness": 1},
    }
    samplers = Samplers()
    folder, _ = check_updates(
        tmp_path, "cpu", "llama", options, 3, 1, SAMPLES, None, as_overrides(settings), samplers
    )
    assert samplers.stale_tokens > 20
    assert column(folder, "rollout/staleness") == [0, 1, 1]
    assert max(column(folder, "rollout/importance_overflow")) > 0
