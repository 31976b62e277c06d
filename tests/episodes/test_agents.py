"""An agent program drives episodes through the chat endpoint."""

import pytest
import torch
from ebb_binary import as_overrides, column, run
from episode_jobs import episode_job, game, one_step, pieces, program, records, samples
from plain_rl import TEMPERATURE, logprobs_and_entropy, sample_of
from random_models import save_random_model
from running_jobs import results


def agent(folder, **settings):
    return f"agent={program('agent.py', folder, **settings)}"


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_agent_trains_as_the_same_game_does_as_an_environment(tmp_path, ranks):
    """A random model writes bytes that are no UTF-8, so its text would not give its tokens back."""
    job = records(tmp_path, {"plan": "go go go", "turns": 3}, {"plan": "go", "turns": 1})
    job += [f"parallel.tensor={ranks}"]
    run(*episode_job(tmp_path / "environment", game(tmp_path), *job, name="ppo"), "--nproc", ranks)
    run(*episode_job(tmp_path / "agent", agent(tmp_path), *job, name="ppo"), "--nproc", ranks)
    for field in ("prompt_ids", "response_ids", "loss_mask", "reward"):
        assert column(tmp_path / "agent", field, "samples.jsonl") == column(
            tmp_path / "environment", field, "samples.jsonl"
        )
    assert results(tmp_path / "agent")[1][1] == results(tmp_path / "environment")[1][1]
    assert any("\ufffd" in line["response"] for line in samples(tmp_path / "agent"))


def test_an_edited_history_is_another_trajectory_with_its_episodes_advantage(tmp_path):
    model = save_random_model(tmp_path / "model", "llama")
    model.get_input_embeddings().padding_idx = None
    settings = {
        "models.policy": {"path": f"{tmp_path}/model", "init": "pretrained"},
        "algorithm": {"kl_coef": 0, "aggregation": "token_sum"},
        "rollout": {"temperature": TEMPERATURE, "ignore_eos": True},
    }
    rows = records(tmp_path, {"plan": "go go edit"}, {"plan": "go"})
    lines, metrics = one_step(tmp_path / "run", agent(tmp_path), *rows, *as_overrides(settings))
    assert [line["episode"] for line in lines] == [0, 0, 1, 1, 2, 2, 3, 4, 5]
    assert [len(pieces(line)) for line in lines[:2]] == [3, 1]
    assert "Something else." in lines[1]["prompt"]

    rewards = torch.tensor(list({line["episode"]: line["reward"] for line in lines}.values()))
    groups = rewards.view(2, 3)
    advantages = ((groups - groups.mean(1, True)) / (groups.std(1, keepdim=True) + 1e-6)).flatten()
    sum(
        -advantages[line["episode"]] * logprobs_and_entropy(model, sample_of(line))[0].sum()
        for line in lines
    ).backward()
    norm = torch.cat([each.grad.flatten() for each in model.parameters()]).norm()
    assert metrics["policy/grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
    assert metrics["reward/mean"] == pytest.approx(rewards.mean().item())
    assert metrics["episodes/trajectories"] == 1.5


def test_a_crash_of_the_agent_leaves_no_trace_in_the_episodes_that_it_interrupts(tmp_path):
    rows = records(tmp_path, {"plan": "go crash go"}, {"plan": "go go go go"})
    interrupted, _ = one_step(tmp_path / "interrupted", agent(tmp_path), *rows)
    assert (tmp_path / "crashed").exists()
    assert interrupted == one_step(tmp_path / "unbroken", agent(tmp_path), *rows)[0]


def test_the_key_of_an_episode_that_has_ended_is_refused(tmp_path):
    run(*episode_job(tmp_path / "run", agent(tmp_path), *records(tmp_path, {"plan": "probe"})))
    assert column(tmp_path / "run", "episodes/turns") == [1] * 3


def test_limits_and_failures_end_only_their_own_episodes(tmp_path):
    rows = records(
        tmp_path,
        {"plan": "go go go"},
        {"plan": "go go", "prompt": "x" * 90},
        {"plan": "go fail"},
        {"plan": ""},
    )
    limits = ["rollout.max_turns=2", "rollout.max_episode_tokens=128", "rollout.ignore_eos=true"]
    lines, _ = one_step(tmp_path / "run", agent(tmp_path, on_error=-1), *rows, *limits)
    assert [
        (line["finish_reason"], line["reward"], sum(line["loss_mask"])) for line in lines[::3]
    ] == [
        ("max_turns", 0, 24),
        ("length", 0, 12),
        ("error", -1, 12),
        ("stop", 0, 0),
    ]
    assert "the agent has given up" in lines[6]["error"]


def test_an_agent_cannot_have_partial_rollouts(tmp_path):
    job = episode_job(tmp_path / "run", agent(tmp_path), "rollout.partial=true")
    assert "cannot be combined with an agent" in run(*job, status=2).stderr
