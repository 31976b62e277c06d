"""Jobs with episodes, for tiny models."""

import json
import sys

import pytest
from ebb_binary import ROOT, SHARED, as_overrides, json_lines, run, tiny_job
from echo_model import write_jsonl
from serving import save_scripted_model

QWEN_TEMPLATES = {
    "qwen2.5": SHARED / "conformance/chat-templates/Qwen-Qwen2.5-7B-Instruct.jinja",
    "qwen3": SHARED / "conformance/chat-templates/Qwen-Qwen3-0.6B.jinja",
}
# A random model ends a turn after 8 tokens or so.
RAGGED = f"rollout.stop_token_ids={list(range(0, 256, 8))}"


def chatml_model(folder, template, script):
    """The override for a policy that gives every turn the same text, and ends it as Qwen's do."""
    if not QWEN_TEMPLATES[template].exists():
        pytest.skip("the published chat templates are absent")
    save_scripted_model(folder, [*script, "<|im_end|>"], special=["<|im_start|>", "<|im_end|>"])
    (folder / "chat_template.jinja").write_text(QWEN_TEMPLATES[template].read_text())
    return "models.policy=" + json.dumps({"path": str(folder), "init": "pretrained"})


def program(name, folder, *options, **settings):
    command = [sys.executable, str(ROOT / "tests/episodes" / name), *options]
    return json.dumps({"command": command, "folder": str(folder)} | settings)


def game(folder, *options, **settings):
    return f"environment={program('game.py', folder, *options, **settings)}"


def records(folder, *rows):
    file = write_jsonl(
        folder / "records.jsonl", [{"prompt": f"Game {i}."} | row for i, row in enumerate(rows)]
    )
    return as_overrides(
        {
            "data": {"train": str(file), "shuffle": False, "as_chat": True},
            "rollout.prompts_per_step": len(rows),
        }
    )


def episode_job(folder, *overrides, name="grpo"):
    settings = {
        "rewards": None,
        "rollout": {"prompts_per_step": 4, "samples_per_prompt": 3, "max_new_tokens": 12},
        "train.logged_samples": 1000,
    }
    return tiny_job(folder, *as_overrides(settings), *overrides, name=name)


def samples(folder):
    return json_lines((folder / "samples.jsonl").read_text())


def one_step(folder, *overrides):
    """Returns the samples and the metrics."""
    run(*episode_job(folder, "train.steps=1", *overrides))
    return samples(folder), json.loads((folder / "metrics.jsonl").read_text())


def pieces(line):
    """The response as runs of ids, which begin with a turn and then alternate."""
    runs = []
    for token, sampled in zip(line["response_ids"], line["loss_mask"], strict=True):
        if len(runs) % 2 != sampled:
            runs.append([])
        runs[-1].append(token)
    return runs
