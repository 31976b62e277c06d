"""What an episode records, how it ends, and what it must not depend on."""

import json
import os
import signal
import sys

import pytest
from ebb_binary import as_overrides, column, on_devices, run
from episode_jobs import (
    QWEN_TEMPLATES,
    RAGGED,
    chatml_model,
    episode_job,
    game,
    one_step,
    pieces,
    records,
    samples,
)
from running_jobs import checkpoints, results, started, wait_until
from transformers import AutoTokenizer

TOOLS = '''
def add(a: int, b: int) -> int:
    """Adds two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b
'''
THOUGHT = "<think>\nI need the sum.\n</think>\n\n"
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'


def tool_job(folder, template, script):
    model = chatml_model(folder, template, script)
    (folder / "tools.py").write_text(TOOLS)
    settings = {
        "tools": [{"python": f"{folder}/tools.py:add", "interpreter": [sys.executable]}],
        "rewards": [{"rule": "length"}],
        "rollout": {"max_turns": 3, "samples_per_prompt": 2, "top_k": 1},
    }
    return [model, *as_overrides(settings)]


@pytest.mark.parametrize(("template", "script"), [("qwen2.5", [CALL]), ("qwen3", [THOUGHT, CALL])])
def test_the_tokens_are_those_that_transformers_renders(tmp_path, template, script):
    job = tool_job(tmp_path / "model", template, script)
    (line, _), metrics = one_step(tmp_path / "run", *job, *records(tmp_path, {}))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    namespace = {}
    exec(TOOLS, namespace)
    whole = tokenizer.apply_chat_template(
        line["messages"], tools=[namespace["add"]], tokenize=False
    )
    assert tokenizer.decode(line["prompt_ids"] + line["response_ids"]) + "\n" == whole
    assert pieces(line)[::2] == [tokenizer.convert_tokens_to_ids([*script, "<|im_end|>"])] * 3
    assert [each["content"] for each in line["messages"] if each["role"] == "tool"] == ["5", "5"]
    assert line["finish_reason"] == "max_turns"
    assert line["reward"] == -len("\n".join(["".join(script)] * 3))
    assert [metrics[f"episodes/{name}"] for name in ("turns", "tool_calls", "tool_errors")] == [
        3,
        3,
        0,
    ]
    assert metrics["memory/prefix_cache_hits"] > 0.75


def test_reasoning_stays_although_the_template_would_cut_it(tmp_path):
    job = tool_job(tmp_path / "model", "qwen3", [THOUGHT, "Left."])
    (line, _), _ = one_step(
        tmp_path / "run", *job, "tools=null", game(tmp_path), *records(tmp_path, {"turns": 2})
    )
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    assert [tokenizer.decode(piece) for piece in pieces(line)] == [
        f"{THOUGHT}Left.<|im_end|>",
        f"\n<|im_start|>user\nMove 1: {len(THOUGHT) + 5}<|im_end|>\n<|im_start|>assistant\n",
        f"{THOUGHT}Left.<|im_end|>",
    ]
    assert tokenizer.apply_chat_template(line["messages"], tokenize=False).count("I need") == 0


def test_a_malformed_call_goes_back_to_the_model(tmp_path):
    job = tool_job(tmp_path / "model", "qwen2.5", ["<tool_call>\n{add 2 3}\n</tool_call>"])
    (line, _), metrics = one_step(tmp_path / "run", *job, *records(tmp_path, {}))
    assert line["messages"][2]["role"] == "tool"
    assert line["messages"][2]["content"].startswith("Error: ")
    assert "Error: " in line["response"]
    assert metrics["episodes/tool_errors"] == 3


@on_devices
def test_the_logprob_gap_is_that_of_single_turns_under_qwen3s_template(tmp_path, device):
    if not QWEN_TEMPLATES["qwen3"].exists():
        pytest.skip("the published chat templates are absent")
    job = [
        *records(tmp_path, *[{"turns": 4}] * 4),
        f"data.chat_template={QWEN_TEMPLATES['qwen3']}",
        f"device={device}",
    ]
    single = one_step(tmp_path / "single", *job, "rewards=[{rule: length}]")[1]
    episodes = one_step(tmp_path / "episodes", *job, game(tmp_path))[1]
    assert episodes["episodes/turns"] == 4
    assert episodes["rollout/logprob_gap"] < 2 * single["rollout/logprob_gap"] + 1e-6


def test_each_limit_ends_an_episode_with_its_reason(tmp_path):
    rows = records(tmp_path, {"turns": 2}, {"turns": 9}, {"turns": 9, "prompt": "x" * 100})
    limits = ["rollout.max_turns=3", "rollout.max_episode_tokens=160", "rollout.ignore_eos=true"]
    lines, metrics = one_step(tmp_path / "run", game(tmp_path), *rows, *limits)
    assert [line["finish_reason"] for line in lines[::3]] == ["stop", "max_turns", "length"]
    assert [sum(line["loss_mask"]) for line in lines[:6:3]] == [24, 36]
    assert max(len(line["prompt_ids"] + line["response_ids"]) for line in lines) <= 160
    assert metrics["episodes/out_of_turns"] == metrics["rollout/truncated"] == pytest.approx(1 / 3)


def test_a_plain_text_prompt_is_continued_as_text(tmp_path):
    job = [
        game(tmp_path),
        *records(tmp_path, {"turns": 2}),
        "data.as_chat=false",
        "rollout.ignore_eos=true",
    ]
    line = one_step(tmp_path / "run", *job)[0][0]
    assert line["prompt"] == "Game 0."
    assert bytes(pieces(line)[1]).decode() == line["messages"][2]["content"]


def test_a_failed_episode_gets_on_error_or_ends_the_job(tmp_path):
    rows = records(tmp_path, {"turns": 3}, {"turns": 3, "fails_at": 2}, {"fails_at": 0})
    job = [*rows, "rewards=[{rule: length, name: size}]"]
    log = run(*episode_job(tmp_path / "stops", game(tmp_path), *job), status=1).stderr
    assert "no such level" in log or "the game has crashed" in log
    assert "on_error" in log
    lines, metrics = one_step(tmp_path / "run", game(tmp_path, on_error=-5), *job)
    assert [line["finish_reason"] for line in lines] == ["stop"] * 3 + ["error"] * 6
    assert [line["reward"] for line in lines[3:]] == [-5] * 6
    assert lines[0]["reward"] == pytest.approx(
        lines[0]["rewards"]["size"] + lines[0]["rewards"]["environment"]
    )
    assert "the game has crashed" in lines[3]["error"]
    assert metrics["episodes/failed"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("name", ["grpo", "ppo"])
def test_a_step_in_which_nothing_was_sampled_changes_no_weight(tmp_path, name):
    job = [game(tmp_path, on_error=0), *records(tmp_path, {"fails_at": 0})]
    run(*episode_job(tmp_path / "run", *job, name=name))
    assert column(tmp_path / "run", "policy/grad_norm") == [0] * 3


def test_an_episode_that_waits_holds_up_neither_the_others_nor_their_rewards(tmp_path):
    """The first prompt's episodes are answered only when another episode has been scored."""
    reward = {
        "command": ["sh", "-c", "while read -r line; do touch scored; echo 1; done"],
        "folder": str(tmp_path),
    }
    rows = records(tmp_path, {"waits_for": "scored"}, {"turns": 5})
    lines, _ = one_step(tmp_path / "run", game(tmp_path), *rows, f"rewards={json.dumps([reward])}")
    assert [line["finish_reason"] for line in lines] == ["stop"] * 6


def test_trl_rewards_get_the_whole_conversation(tmp_path):
    (tmp_path / "reward.py").write_text(
        "def count(prompts, completions, completion_ids, **columns):\n"
        "    rows = zip(prompts, completions, completion_ids)\n"
        "    return [1000 * len(p) + 100 * len(c) + len(i) for p, c, i in rows]\n"
    )
    reward = {"python": f"{tmp_path}/reward.py:count", "name": "count"}
    job = [game(tmp_path), *records(tmp_path, {"turns": 2}), "rollout.ignore_eos=true"]
    lines, _ = one_step(tmp_path / "run", *job, f"rewards={json.dumps([reward])}")
    assert [line["rewards"]["count"] for line in lines] == [1424] * 3


@pytest.mark.parametrize("name", ["dapo", "ppo"])
def test_neither_the_order_of_answers_nor_a_kill_changes_a_byte(tmp_path, name):
    def job(folder, *options):
        data = records(tmp_path, {}, {}, {}, {})
        validation = f"data.validation={tmp_path}/records.jsonl"
        settings = [f"algorithm.name={name}", "checkpoint.every=1", "validation.every=2"]
        return episode_job(
            tmp_path / folder, game(tmp_path, *options), RAGGED, *data, validation, *settings
        )

    run(*job("instant", "--instant"))
    (tmp_path / "hang").write_text("26")
    with started(job("killed")) as process:
        wait_until(
            process,
            lambda: (
                (tmp_path / "hanging").exists() and "step-1" in checkpoints(tmp_path / "killed")
            ),
        )
        os.killpg(process.pid, signal.SIGKILL)
    (tmp_path / "hang").unlink()
    assert "resuming after step" in run(*job("killed")).stderr
    # The gap is the rollout's rounding, which depends on which rows have decoded together.
    killed, instant = (
        results(tmp_path / each, "rollout/logprob_gap") for each in ("killed", "instant")
    )
    assert killed == instant
    assert column(tmp_path / "killed", "step") == [1, 2, 3]


def test_every_layout_samples_the_same_and_each_data_rank_runs_its_own_programs(tmp_path):
    script = "while read -r line; do echo $$ >> scorers; echo ${#line}; done"
    reward = {"command": ["sh", "-c", script], "folder": str(tmp_path)}
    job = [
        game(tmp_path),
        RAGGED,
        "data.as_chat=true",
        f"rewards={json.dumps([reward])}",
        "train.steps=2",
    ]
    run(*episode_job(tmp_path / "alone", *job))
    (tmp_path / "scorers").unlink()
    run(
        *episode_job(
            tmp_path / "divided",
            *job,
            "parallel.tensor=2",
            "rollout.cache_tokens=512",
            "rollout.max_episode_tokens=256",
        ),
        "--nproc",
        4,
    )
    assert samples(tmp_path / "divided") == samples(tmp_path / "alone")
    scorers = (tmp_path / "scorers").read_text().split()
    assert sorted(map(scorers.count, set(scorers))) == [12, 12]


def test_a_signal_stops_a_job_whose_environment_hangs(tmp_path):
    (tmp_path / "hang").write_text("13")
    with started(episode_job(tmp_path / "run", game(tmp_path, timeout_seconds=6000))) as process:
        wait_until(process, (tmp_path / "hanging").exists)
        process.send_signal(signal.SIGTERM)
        assert "Step 1 is saved" in process.communicate(timeout=120)[1]


def test_memory_is_flat_over_ten_thousand_episodes(tmp_path):
    script = (
        "while read -r line; do case $line in *'\"group\":0,'*) "
        "grep -h -e VmRSS -e FDSize /proc/$PPID/status >> sizes;; esac; echo 0; done"
    )
    sizes = {
        "prompts_per_step": 125,
        "samples_per_prompt": 2,
        "max_new_tokens": 2,
        "max_episode_tokens": 256,
    }
    settings = {
        "rollout": sizes,
        "train": {"steps": 40, "logged_samples": 0},
        "algorithm.kl_coef": 0,
    }
    settings["rewards"] = [{"command": ["sh", "-c", script], "folder": str(tmp_path)}]
    run(*episode_job(tmp_path / "run", game(tmp_path, "--instant"), *as_overrides(settings)))
    values = [int(line.split()[1]) for line in (tmp_path / "sizes").read_text().splitlines()]
    files, kilobytes = values[::2], values[1::2]
    assert len(kilobytes) == 80
    assert files[-1] == files[10]
    assert min(kilobytes[-20:]) < max(kilobytes[:20]) + 8192


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["rollout.max_episode_tokens=9000"], "the models have 8192 positions"),
        (["rollout.max_episode_tokens=4"], "data.overlong"),
        (["rollout.extra_prompts=2"], "needs rollout.partial"),
        (["rollout.partial=true", "rollout.extra_prompts=5"], "is above prompts_per_step"),
        (["algorithm.name=sft"], "samples nothing"),
        (["tools=[{python: 'tools.py:add'}]"], "writes no tool calls"),
    ],
)
def test_a_job_that_cannot_work_is_refused(tmp_path, overrides, message):
    assert (
        message in run(*episode_job(tmp_path / "run", game(tmp_path), *overrides), status=2).stderr
    )
