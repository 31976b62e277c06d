"""What a run shows on standard error while it works."""

import os
import pty
import re
import subprocess

from ebb_binary import BINARY, column, run, tiny_job
from running_jobs import program_reward


def test_the_line_of_a_step_has_only_what_is_measured(tmp_path):
    log = run(*tiny_job(tmp_path / "run", "algorithm.kl_coef=0", name="grpo")).stderr
    figures = re.search(
        r"step 3/3  reward \S+  length (\S+)  cut (\d+)%  entropy (\S+)  grad (\S+)  ", log
    )
    names = ("rollout/response_tokens", "rollout/truncated", "policy/entropy", "policy/grad_norm")
    length, cut, entropy, norm = (column(tmp_path / "run", name)[-1] for name in names)
    assert figures.groups() == (
        f"{length:.0f}",
        f"{100 * cut:.0f}",
        f"{entropy:.2f}",
        f"{norm:.3f}",
    )
    assert "\r" not in log


def test_a_terminal_shows_the_phase_that_a_step_is_in(tmp_path):
    job = tiny_job(tmp_path / "run", program_reward(tmp_path))
    (tmp_path / "hang").write_text("*")
    reader, terminal = pty.openpty()
    with subprocess.Popen(
        [BINARY, *job], stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        shown = b""
        while b"\r\x1b[Kstep 1/3  reward" not in shown:
            shown += os.read(reader, 4096)
        process.terminate()
        while b"SIGTERM" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    # The next message starts on a line that has been cleared.
    assert re.search(rb"\r\x1b\[K\d\d:\d\d:\d\d [^\r]*SIGTERM", shown)
