"""Nothing of value in a run's folder is lost, and nothing without value blocks a job."""

import json
import os
import shutil

import pytest
from ebb_binary import TINY_JOB, column, run, tiny_job
from running_jobs import program_reward

VALIDATED = f"data.validation={TINY_JOB.with_name('conversations.jsonl')}"


def sft(folder, *overrides):
    return tiny_job(folder, VALIDATED, *overrides, name="sft")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def last_loss(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["val/loss"]


def test_blank_and_damaged_lines_lose_nothing_after_them(tmp_path):
    job = tiny_job(tmp_path, "rollout.prompts_per_step=1")
    run(*job)
    kept = {}
    for name in ("metrics.jsonl", "samples.jsonl"):
        first, *rest = (tmp_path / name).read_bytes().splitlines()
        kept[name] = b"\n".join([b"", first, b"", b'{"step":99,"re\0\xff', b"notes", *rest])
    (tmp_path / "metrics.jsonl").write_bytes(kept["metrics.jsonl"])
    (tmp_path / "samples.jsonl").write_bytes(
        kept["samples.jsonl"] + b'\n{"step":4,"a":1}\n{"step":1'
    )
    run(*job, "train.steps=4")
    for name, added in (("metrics.jsonl", 1), ("samples.jsonl", 4)):
        before, after = (tmp_path / name).read_bytes().split(kept[name] + b"\n")
        assert before == b""
        assert [json.loads(line)["step"] for line in after.splitlines()] == [4] * added
