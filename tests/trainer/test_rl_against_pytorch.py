"""Every RL algorithm against plain PyTorch, on single turns."""

import pytest
from ebb_binary import on_devices
from plain_rl import EVERY_OPTION, SAMPLES, check_updates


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
    ],
)
def test_updates_match(tmp_path, device, architecture, options, steps, epochs, minibatch):
    check_updates(tmp_path, device, architecture, options, steps, epochs, minibatch)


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
