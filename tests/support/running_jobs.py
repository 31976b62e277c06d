"""Starts jobs that a test then interrupts, and compares their runs with unbroken ones."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from ebb_binary import BINARY, json_lines

# A reward program that scores a sample by the length of its line. Files in its folder steer it:
# `hang` and `fail` each hold a shell pattern for the lines to which they apply.
REWARD_SCRIPT = """while read -r line; do
  if [ -e hang ]; then case $line in $(cat hang)) touch hanging; sleep 6000;; esac; fi
  if [ -e fail ]; then case $line in $(cat fail)) echo '{"error": "no luck"}'; continue;; esac; fi
  echo ${#line}
done"""


def program_reward(folder, **settings):
    reward = {"command": ["sh", "reward.sh"], "folder": str(folder), "timeout_seconds": 6000}
    (folder / "reward.sh").write_text(REWARD_SCRIPT)
    return f"rewards={json.dumps([reward | settings])}"


def prompts_file(path, *prompts):
    path.write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))
    return path


@contextmanager
def started(arguments, **options):
    """The job's process, which leads a process group of its own."""
    command = [str(each) for each in (BINARY, *arguments)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, text):
    assert any(text in line for line in process.stderr)


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return sorted(int(child) for each in lists for child in each.read_text().split())


def checkpoints(folder):
    return {path.name for path in folder.glob("checkpoints/*")}


def results(folder, *ignored):
    """All that a run computes, without times and sizes."""
    costs = ("time/", "memory/", "tokens_per_second", "tflops", "peak_share", "val/seconds")
    metrics = [
        [(name, value) for name, value in line.items() if not name.startswith(costs + ignored)]
        for line in json_lines((folder / "metrics.jsonl").read_text())
    ]
    files = ("samples.jsonl", "policy/model.safetensors")
    return metrics, [(folder / name).read_bytes() for name in files]
