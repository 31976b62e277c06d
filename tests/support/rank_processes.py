"""Starts ranks as processes of their own, and collects what they log."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from ebb_binary import BINARY, tiny_job


def start(*command, **variables):
    return subprocess.Popen(
        [str(each) for each in command],
        env=os.environ | variables,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(processes):
    logs = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), logs
    return logs


@contextmanager
def long_job(folder, *overrides):
    """The launcher of a job that has made a step, and its two ranks' process ids."""
    with start(
        BINARY, *tiny_job(folder, "train.steps=100000", *overrides), "--nproc", 2
    ) as launcher:
        try:
            assert any("step 1/" in line for line in launcher.stderr)
            children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text()
            yield launcher, sorted(int(child) for child in children.split())
        finally:
            launcher.kill()


def world_of(ranks):
    """The variables of a minimal launcher, which does not say which ranks share a machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


@contextmanager
def running(*command, **variables):
    """A process that is killed when the block ends."""
    with start(*command, **variables) as process:
        try:
            yield process
        finally:
            process.kill()
