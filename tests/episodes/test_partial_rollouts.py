"""Groups that a step leaves unfinished go on in later steps, and across checkpoints."""

import collections

import pytest
from ebb_binary import as_overrides, column, run
from episode_jobs import RAGGED, episode_job, game, records, samples
from running_jobs import results

FROZEN = "models.policy.optimizer.lr=0"
PARTIAL = as_overrides({"rollout": {"prompts_per_step": 3, "partial": True, "max_staleness": 2}})


def numbered(tmp_path, count=40, **row):
    return records(tmp_path, *[{"label": i} | row for i in range(count)])


def by_label(folder, field="response_ids"):
    groups = collections.defaultdict(list)
    for line in samples(folder):
        groups[line["label"]].append(line[field])
    return groups


@pytest.mark.parametrize("ranks", [1, 2])
def test_interrupted_responses_go_on_as_if_they_had_not_been(tmp_path, ranks):
    """The first six prompts get the keys of a step of six, and the weights stay as they are."""
    job = [*numbered(tmp_path), "data.label_key=label", "rewards=[{rule: length}]", FROZEN]
    job += ["rollout.max_new_tokens=200", f"rollout.stop_token_ids={list(range(0, 256, 40))}"]
    run(*episode_job(tmp_path / "whole", *job, "rollout.prompts_per_step=6", "train.steps=1"))
    run(*episode_job(tmp_path / "partial", *job, *PARTIAL, "train.steps=6"), "--nproc", ranks)
    whole, partial = by_label(tmp_path / "whole"), by_label(tmp_path / "partial")
    assert {label: partial[label] for label in whole} == whole
    assert [len(group) for group in partial.values()] == [3] * 18
    for label, (step, *_) in by_label(tmp_path / "partial", "step").items():
        assert 0 <= step - max(1, label // 3) <= 2
    if ranks == 1:
        longest = sorted(whole, key=lambda label: max(map(len, whole[label])))
        assert set(list(partial)[:3]) == set(longest[:3])


def test_a_resumed_job_has_the_bytes_of_an_unbroken_one(tmp_path):
    job = [*numbered(tmp_path), "rewards=[{rule: length}]", RAGGED, *PARTIAL]
    run(*episode_job(tmp_path / "unbroken", *job, "train.steps=5", name="ppo"))
    for steps in (2, 5):
        run(*episode_job(tmp_path / "resumed", *job, f"train.steps={steps}", name="ppo"))
    assert results(tmp_path / "resumed") == results(tmp_path / "unbroken")
    assert max(column(tmp_path / "resumed", "rollout/staleness")) > 0


@pytest.mark.parametrize("repeats", [True, False])
def test_an_environment_is_brought_back_to_where_the_checkpoint_left_it(tmp_path, repeats):
    """The long games are unfinished at the checkpoint, and resume on two ranks."""
    rows = records(tmp_path, *[{"label": i, "turns": 2 if i % 2 else 30} for i in range(40)])
    job = [
        *rows,
        game(tmp_path),
        FROZEN,
        *PARTIAL,
        "rollout.max_turns=30",
        "rollout.max_new_tokens=3",
    ]
    run(
        *episode_job(
            tmp_path / "whole",
            *job,
            "rollout.partial=false",
            "rollout.prompts_per_step=6",
            "train.steps=1",
        )
    )
    run(*episode_job(tmp_path / "partial", *job, "train.steps=1"))
    assert set(by_label(tmp_path / "partial")) == {1, 3, 5}
    if not repeats:
        (tmp_path / "noisy").touch()
    log = run(*episode_job(tmp_path / "partial", *job), "--nproc", 2).stderr
    assert ("starts again" in log) != repeats
    whole, partial = (by_label(tmp_path / name, "messages") for name in ("whole", "partial"))
    assert [len(messages) for messages in partial[0]] == [61] * 3
    assert ({label: partial[label] for label in whole} == whole) == repeats


def test_a_step_does_not_wait_for_an_environments_answer(tmp_path):
    rows = records(tmp_path, {"label": 0, "waits_for": "never"}, *[{"label": 1}] * 20)
    job = [*rows, game(tmp_path, timeout_seconds=6000), *PARTIAL, "train.steps=2"]
    run(*episode_job(tmp_path / "run", *job))
    assert set(by_label(tmp_path / "run")) == {1}
