"""Measures the time from a signal to the exit of a job that is in the middle of long work.

Usage: stopping.py [EBB]. Each job has one short step to save, and is then stopped in a validation
that would take minutes or hours.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TINY = Path(__file__).resolve().parents[1] / "configs/tiny"
LONG_ROLLOUT = ["validation.samples_per_prompt=20000", "rollout.max_rows=4"]
SILENT_PROGRAM = "while read -r line; do case $line in *held*) sleep 600;; esac; echo 1; done"
SILENT_REWARD = [f"rewards=[{{command: [sh, -c, '{SILENT_PROGRAM}'], workers: 4}}]"]

# The ranks, and the overrides.
CASES = {
    "A long rollout": (1, LONG_ROLLOUT),
    "The same on 2 data ranks": (2, LONG_ROLLOUT),
    "The same on 2 tensor ranks": (2, [*LONG_ROLLOUT, "parallel.tensor=2"]),
    "4 reward workers that do not answer": (1, SILENT_REWARD),
    "The same on 2 ranks": (2, SILENT_REWARD),
}


def seconds_to_stop(ebb: str, ranks: int, overrides: list[str], number: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "held_out.jsonl").write_text('{"prompt": "held out"}\n' * 16)
        command = [ebb, "train", f"{TINY}/ppo.yaml", f"output_dir={folder}/run", "device=cpu"]
        command += [f"data.validation={folder}/held_out.jsonl", "validation.every=1"]
        command += ["train.timeline=true", *overrides, "--nproc", str(ranks)]
        timeline = folder / "run/timeline.json"
        with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as job:
            # The timeline is written between a step and its validation.
            while not timeline.exists() or "critic_step" not in timeline.read_text():
                if job.poll() is not None:
                    sys.exit(job.communicate()[1].decode())
                time.sleep(0.05)
            time.sleep(0.5 + random.random())
            start = time.monotonic()
            os.killpg(job.pid, number)
            log = job.communicate()[1].decode()
            seconds = time.monotonic() - start
        if not (folder / "run/checkpoints/step-1").exists():
            sys.exit(log)
    return seconds


def main() -> None:
    ebb = sys.argv[1] if len(sys.argv) > 1 else "build/ebb"
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    print("| Stopped in | SIGINT | SIGTERM | SIGHUP |\n|---|---|---|---|")
    for case, (ranks, overrides) in CASES.items():
        times = [f"{seconds_to_stop(ebb, ranks, overrides, number):.2f} s" for number in numbers]
        print(f"| {case} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
