"""The examples' servers and agents, on their unchanged packages, in whole training runs."""

import os
import random
import socket
import sys
from pathlib import Path

from ebb_binary import ROOT, as_overrides, json_lines, run
from episode_jobs import chatml_model, pieces, samples
from rank_processes import running
from running_jobs import wait_until

CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'


def train_example(tmp_path, package, script, *overrides):
    settings = {
        "output_dir": str(tmp_path / "run"),
        "device": "cpu",
        "train.steps": 2,
        "rollout.top_k": 1,
    }
    settings |= {
        "rollout.prompts_per_step": 2,
        "rollout.samples_per_prompt": 2,
        "data.shuffle": False,
    }
    model = chatml_model(tmp_path / "model", "qwen3", script)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    job = ROOT / "examples" / package / "job.yaml"
    run("train", job, model, *as_overrides(settings), *overrides, env=os.environ | {"PATH": path})
    return samples(tmp_path / "run")


def test_a_verifiers_environment_drives_the_training(tmp_path):
    lines = train_example(tmp_path, "verifiers", ["It may be 5.\n", CALL])
    assert [line["reward"] for line in lines[:2]] == [1, 1]
    assert len(lines) == 8
    for line in lines:
        assert len(pieces(line)) == 5
        assert [each["content"] for each in line["messages"] if each["role"] == "tool"] == ["5"] * 2


def test_the_policy_calls_an_mcp_servers_tool(tmp_path):
    line = train_example(tmp_path, "mcp", [CALL.replace("add", "multiply")], "rollout.max_turns=2")[
        0
    ]
    assert '"name": "multiply"' in line["prompt"]
    assert "<tool_response>\n6\n</tool_response>" in line["response"]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_policy_plays_an_openenv_servers_game(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with running(sys.executable, ROOT / "examples/openenv/game_server.py", port) as server:
        wait_until(server, lambda: is_listening(port))
        lines = train_example(
            tmp_path, "openenv", ["It is 5."], f"environment.openenv=ws://127.0.0.1:{port}"
        )
    seeds = [
        record["seed"]
        for record in json_lines((ROOT / "examples/openenv/prompts.jsonl").read_text())
    ]
    secrets = [random.Random(seed).randint(1, 16) for seed in seeds[:4]]
    hints = [
        "Right." if secret == 5 else "Higher." if secret > 5 else "Lower." for secret in secrets
    ]
    assert [line["messages"][-1]["content"] for line in lines[::2]] == hints
    assert [line["reward"] for line in lines[::2]] == [secret == 5 for secret in secrets]
    assert len(set(hints)) > 1
