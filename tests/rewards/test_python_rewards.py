"""Python rewards in whole jobs."""

import json
import sys

import pytest
from ebb_binary import ROOT, column, json_lines, run, tiny_job

REWARDS = """import json
import numpy

def fields(solution_str, prompt_tokens, response_tokens, finish_reason, group, step, validation):
    with open("seen.jsonl", "a") as seen:
        row = [step, validation, group, prompt_tokens, response_tokens, finish_reason]
        print(json.dumps(row), file=seen)
    return numpy.float32(step)

def trl(prompts, completions, completion_ids, bonus, trainer_state, **kwargs):
    assert all(prompt[0]["content"] in "ab" for prompt in prompts)
    assert all(completion[0]["role"] == "assistant" for completion in completions)
    first_ids = numpy.array([ids[0] for ids in completion_ids])
    return first_ids * bonus + trainer_state.global_step / trainer_state.max_steps
"""


@pytest.fixture
def job(tmp_path):
    """Two steps on two prompts, with a validation after each."""
    (tmp_path / "rewards.py").write_text(REWARDS)
    data = tmp_path / "prompts.jsonl"
    data.write_text('{"prompt": "a", "bonus": 1}\n{"prompt": "b", "bonus": -1}\n')
    rewards = [
        {"name": name, "python": f"rewards.py:{name}", "interpreter": sys.executable}
        | {"folder": str(tmp_path)}
        for name in ("fields", "trl")
    ]
    return tiny_job(
        tmp_path / "run",
        f"rewards={json.dumps(rewards)}",
        f"data={{train: {data}, validation: {data}, as_chat: true, shuffle: false}}",
        "rollout={prompts_per_step: 2, samples_per_prompt: 2, stop: [a, e, i, o, u, t, s, n]}",
        "rollout.max_new_tokens=24",
        "validation={every: 1, samples_per_prompt: 1}",
        "train={steps: 2, logged_samples: 4}",
        name="grpo",
    )


def test_functions_get_what_the_run_logs_and_a_change_to_their_file_is_warned_of(tmp_path, job):
    run(*job)
    samples = json_lines((tmp_path / "run/samples.jsonl").read_text())
    seen = json_lines((tmp_path / "seen.jsonl").read_text())
    assert sorted(row for row in seen if not row[1]) == sorted(
        [
            s["step"],
            False,
            i % 4 // 2,
            len(s["prompt_ids"]),
            len(s["response_ids"]),
            s["finish_reason"],
        ]
        for i, s in enumerate(samples)
    )
    assert {sample["finish_reason"] for sample in samples} == {"stop", "length"}
    assert column(tmp_path / "run", "val/reward/fields") == [1, 2]
    assert [sample["rewards"]["trl"] for sample in samples] == [
        sample["response_ids"][0] * bonus + (sample["step"] - 1) / 2
        for sample, bonus in zip(samples, [1, 1, -1, -1] * 2, strict=True)
    ]

    (tmp_path / "rewards.py").write_text(REWARDS + "# An edit.\n")
    log = run(*job, "train.steps=3").stderr
    assert "rewards.0.python: " in log
    assert "rewards.py has changed since the checkpoint" in log
    assert column(tmp_path / "run", "reward/fields") == [1, 2, 3]


def test_the_verl_example_scores_as_its_released_adapter_does(tmp_path):
    example = ROOT / "examples/verl_reward"
    adapter = {"command": [sys.executable, "-B", "adapter.py", "reward.py"], "folder": str(example)}
    settings = (f"output_dir={tmp_path}", "device=cpu", "train.steps=1")
    run("train", example / "job.yaml", *settings, f"rewards.1={json.dumps(adapter)}")
    rewards = column(tmp_path, "rewards", "samples.jsonl")
    assert [each["sums"] for each in rewards] == [each["1"] for each in rewards]
    assert any(each["sums"] for each in rewards)
