"""What a user sees of the commands."""

import json
import mmap
import re
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from ebb_binary import (
    BINARY,
    ROOT,
    TINY_MODEL,
    answers,
    column,
    json_lines,
    on_devices,
    run,
    tiny_job,
)
from random_models import save_random_model
from transformers import AutoTokenizer

COMMANDS = ["train", "plan", "data", "eval", "report", "export", "tokenize", "score", "generate"]
METRICS = {
    *("step", "reward/mean", "kl", "policy/loss", "policy/grad_norm", "rollout/logprob_gap"),
    *("time/step", "time/rollout", "time/policy_update", "time/memory_wait"),
    *("memory/device_peak_bytes", "memory/host_bytes", "memory/moved_bytes"),
}


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_and_missing_arguments(command):
    assert "Usage" in run(*command, "--help").stdout
    assert run(*command, status=2).stdout == ""


def test_a_run_leaves_its_files_and_a_second_changes_nothing(tmp_path):
    result = run(*tiny_job(tmp_path, "models.policy.optimizer.lr=1e-6"))
    assert result.stdout == ""
    for part in ("main weights", "step 3/3", "reward", "kl", "tokens/s", "left"):
        assert part in result.stderr
    assert (
        yaml.safe_load((tmp_path / "job.yaml").read_text())["models"]["policy"]["optimizer"]["lr"]
        == 1e-6
    )
    for step, line in enumerate(json_lines((tmp_path / "metrics.jsonl").read_text()), 1):
        assert line["step"] == step
        assert set(line) >= METRICS
        assert all(isinstance(value, int | float) for value in line.values())
    assert (
        AutoTokenizer.from_pretrained(tmp_path / "policy").chat_template
        == (TINY_MODEL / "chat_template.jinja").read_text()
    )

    def times():
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}

    before = times()
    run(*tiny_job(tmp_path, "models.policy.optimizer.lr=1e-6"), "--nproc", 2)
    assert "holds another job" in run(*tiny_job(tmp_path), "--nproc", 2, status=2).stderr
    assert times() == before


def test_a_misspelt_key_is_refused_once(tmp_path):
    result = run(*tiny_job(tmp_path / "run", "rollout.temprature=1"), "--nproc", 2, status=2)
    assert result.stderr.count("did you mean rollout.temperature?") == 1
    assert not (tmp_path / "run").exists()


def test_a_reward_model_with_another_tokenizer_reads_the_text(tmp_path):
    save_random_model(tmp_path / "judge", "distilbert", labels=2)
    rewards = [{"model": f"{tmp_path}/judge", "label": "LABEL_1", "output": "logit"}]
    run(*tiny_job(tmp_path / "run", f"rewards={json.dumps(rewards)}", "train.steps=1"))
    samples = json_lines((tmp_path / "run/samples.jsonl").read_text())
    scores = answers(
        "score",
        tmp_path / "judge",
        [{"text": each["prompt"] + each["response"]} for each in samples],
    )
    assert [each["reward"] for each in samples] == pytest.approx(
        [each["logits"][1] for each in scores], abs=1e-4
    )


def test_sampling_follows_the_seed(tmp_path):
    save_random_model(tmp_path, "llama")
    first, again, other = (
        answers("generate", tmp_path, [{"text": "a"}] * 2, "--temperature", 1, "--seed", seed)
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first[0] != first[1]


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        ("tokenize", {"prompt": "a"}, "either 'text' or 'messages'"),
        ("score", {"ids": [1, 264]}, "expected ids from 0 to 263, got 264"),
        ("score", {"ids": [1.5]}, "got 1.5"),
        ("score", {"text": ""}, "no tokens"),
        ("generate", {"ids": [1] * 100}, "do not fit the model's 128 positions"),
    ],
)
def test_a_bad_line_is_named(tmp_path, command, line, message):
    save_random_model(tmp_path, "gpt2")
    error = run(command, "--model", tmp_path, lines=[{"text": "fine"}, line], status=2).stderr
    assert "standard input:2: " in error
    assert message in error


def plan_of(workload, *overrides, status=0):
    job = ROOT / f"configs/bench/{workload}.yaml"
    result = run(
        "plan",
        job,
        "memory={device_budget: 78GiB, host_budget: 120GiB}",
        *overrides,
        "--json",
        status=status,
    )
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize(("model", "budget"), [("qwen3-4b", "24GiB"), ("qwen3-30b-a3b", "78GiB")])
def test_long_responses_fit_one_card_with_lora(model, budget):
    plan, _ = plan_of(
        "lora-7b",
        f"models.policy.path={ROOT}/configs/bench/{model}",
        f"memory.device_budget={budget}",
        "data.random_prompt_tokens=1024",
        "rollout.max_new_tokens=16384",
    )
    assert plan["fits"]
    assert plan["cache_tokens"] >= 4 * (1024 + 16384)


@pytest.mark.parametrize("workload", ["ppo-1.5b", "ppo-3b", "grpo-0.5b", "grpo-7b"])
def test_the_workloads_are_planned_without_weights_or_a_gpu(workload):
    plan, _ = plan_of(workload)
    assert plan["fits"]
    assert (
        max(phase["device_bytes"] for phase in plan["phases"])
        == plan["device_peak_bytes"]
        <= 78 * 2**30
    )
    assert all(sum(phase["device"].values()) == phase["device_bytes"] for phase in plan["phases"])
    assert (plan["host_bytes"] > 0) == (workload in ("ppo-3b", "grpo-7b"))


def test_a_plan_that_does_not_fit_names_settings_that_do():
    tight = ["memory.device_budget=24GiB", "train={microbatch_tokens: 16384, recompute: none}"]
    plan, message = plan_of("ppo-1.5b", *tight, status=2)
    assert not plan["fits"]
    assert re.search(r"the phase \w+_update needs", message)
    assert "more than the 24.00 GiB" in message
    listed = re.findall(r"(.+?) \(([\d.]+) s a step\)(?:; |$)", message.split("fastest first: ")[1])
    seconds = [float(each) for _, each in listed]
    assert seconds == sorted(seconds)
    remedies = [re.findall(r"[a-z_.]+=\w+", text) for text, _ in listed if "machines" not in text]
    assert ["train.recompute=auto"] in remedies
    assert ["train.microbatch_tokens=null"] in remedies
    assert all(plan_of("ppo-1.5b", *tight, *remedy)[0]["fits"] for remedy in remedies)


@on_devices
def test_a_timeline_and_a_profile(tmp_path, device):
    run(
        *tiny_job(
            tmp_path,
            f"device={device}",
            "train={timeline: true, profile_step: 2}",
            "memory.offload=all",
        )
    )
    spans = [
        each for each in json.loads((tmp_path / "timeline.json").read_text()) if each["ph"] == "X"
    ]
    for earlier, later in pairwise(sorted(spans, key=lambda each: each["tid"])):
        assert earlier["tid"] != later["tid"] or earlier["ts"] + earlier["dur"] <= later["ts"]
    assert [each["name"] for each in spans].count("rollout") == 3
    assert sum(each.get("args", {}).get("bytes", 0) for each in spans) == sum(
        column(tmp_path, "memory/moved_bytes")
    )
    assert re.search(
        r"policy_update: busy for .*\n.* x  \w", (tmp_path / "profile.txt").read_text()
    )


@on_devices
def test_memory_is_flat_over_200_steps(tmp_path, device, monkeypatch):
    # The address sanitizer would hold on to what was freed, and to each caller's stack.
    plain_allocator = "quarantine_size_mb=0:malloc_context_size=0"
    monkeypatch.setenv("ASAN_OPTIONS", plain_allocator, prepend=":")
    job = tiny_job(
        tmp_path,
        f"device={device}",
        "train={steps: 205, precision: bf16}",
        "rollout.prompts_per_step=4",
        "memory.offload=all",
    )
    resident = []
    with subprocess.Popen([BINARY, *job], stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if "s/step" in line and len(resident) < 200:
                pages = Path(f"/proc/{process.pid}/statm").read_text().split()[1]
                resident.append(int(pages) * mmap.PAGESIZE)
    assert process.returncode == 0
    assert max(resident[100:]) - max(resident[:100]) < 4 * 2**20
    for name in ("memory/device_peak_bytes", "memory/host_bytes"):
        assert max(column(tmp_path, name)[100:]) == max(column(tmp_path, name)[:100])
