"""Only a real fault ends a job of several ranks, and the message names it."""

import fcntl
import os
import re
import select
import signal
import socket
import socketserver
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from ebb_binary import BINARY, column, on_devices, run, tiny_job
from rank_processes import finish, long_job, running, start, world_of
from torch.distributed import TCPStore

SHORT_TIMEOUT = "parallel.timeout_seconds=1"
PAUSE = 12  # Seconds: well past that timeout, and past the 5 s that a rank is always given.
SLOW_REWARD = f"""
import sys, time
for number, line in enumerate(sys.stdin):
    time.sleep({PAUSE} if number == 0 else 0)
    print(0.25, flush=True)
"""


@on_devices
def test_a_slow_reward_does_not_end_the_job(tmp_path, device):
    (tmp_path / "reward.py").write_text(SLOW_REWARD)
    reward = f"rewards=[{{command: [{sys.executable}, {tmp_path / 'reward.py'}]}}]"
    settings = (f"device={device}", reward, SHORT_TIMEOUT, "train.steps=1")
    run(*tiny_job(tmp_path / "run", *settings, name="grpo"), "--nproc", 2)
    assert column(tmp_path / "run", "reward/mean") == [0.25]


@on_devices
def test_a_suspended_job_goes_on(tmp_path, device):
    with long_job(tmp_path, f"device={device}", SHORT_TIMEOUT) as (launcher, ranks):
        # Rank 0 stops last, so it is suspended while it waits in a collective.
        for process in (ranks[1], launcher.pid, ranks[0]):
            os.kill(process, signal.SIGSTOP)
            time.sleep(0.3)
        time.sleep(PAUSE)
        steps = len(column(tmp_path, "step"))
        for process in (launcher.pid, *ranks):
            os.kill(process, signal.SIGCONT)
        assert any(f"step {steps + 5}/" in line for line in launcher.stderr)


@contextmanager
def leased(path):
    """Makes another process's `open` of the file block, as a hung file server would."""
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default, SIGIO, would end pytest.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


def test_a_rank_whose_file_system_hangs_is_named(tmp_path):
    data = tmp_path / "prompts.jsonl"
    data.write_text('{"prompt": "The tide"}\n')
    world, job = world_of(2), tiny_job(tmp_path / "run")
    with (
        leased(data),
        running(BINARY, *job, f"data.train={data}", RANK="1", **world),
        running(BINARY, *job, "parallel.timeout_seconds=8", RANK="0", **world) as first,
    ):
        assert "rank 1 has kept the others waiting" in first.communicate(timeout=120)[1]
        assert first.returncode == 1


def listens(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return any(row[1] == f"0100007F:{int(port):04X}" and row[3] == "0A" for row in rows)


def test_rank_0_frozen_at_the_start_is_named(tmp_path):
    world = world_of(2)
    with running(BINARY, *tiny_job(tmp_path), RANK="0", **world) as first:
        while not listens(world["MASTER_PORT"]):
            assert first.poll() is None
            time.sleep(0.05)
        first.send_signal(signal.SIGSTOP)
        with running(BINARY, *tiny_job(tmp_path, SHORT_TIMEOUT), RANK="1", **world) as second:
            assert "rank 0 has stopped answering" in second.communicate(timeout=120)[1]
            assert second.returncode == 1


def test_ranks_that_never_start_are_named(tmp_path):
    variables = os.environ | world_of(3) | {"RANK": "0"}
    result = run(*tiny_job(tmp_path, SHORT_TIMEOUT), env=variables, status=1)
    assert "ranks 1, 2 have not joined" in result.stderr


def test_a_job_resumes_when_torchruns_agents_count_its_restarts_differently(tmp_path):
    # As under torchrun, the store belongs to the launcher and keeps the keys of the first attempt.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    world = world_of(2) | {"MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}

    def rank(number, restarts, steps):
        job = tiny_job(tmp_path, f"train.steps={steps}", "checkpoint.every=1", name="sft")
        count = {"TORCHELASTIC_RESTART_COUNT": str(restarts)}
        return running(BINARY, *job, RANK=str(number), **count, **world)

    with rank(0, 0, 100000) as first, rank(1, 0, 100000):
        assert any("saved the checkpoint" in line for line in first.stderr)
    steps = len(column(tmp_path, "step")) + 1
    # An agent whose rank failed counts a restart. One that only followed it does not.
    with rank(1, 1, steps) as second, rank(0, 0, steps) as first:
        assert "resuming after step" in finish([first, second])[0]
    assert column(tmp_path, "step") == list(range(1, steps + 1))


@contextmanager
def recording_proxy(port):
    """Passes connections on to a local port. Yields its own port, and what each client sent."""
    sent = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            sent.append(record := bytearray())
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                while True:
                    source = select.select([self.request, server], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (self.request if source is server else server).sendall(data)
                    record += b"" if source is server else data

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy.server_address[1], sent
        finally:
            proxy.shutdown()


def test_only_one_rank_reads_the_heartbeats_of_all(tmp_path):
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    with recording_proxy(store.port) as (port, sent):
        world = world_of(3) | {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
        job = tiny_job(tmp_path, name="sft")
        finish([start(BINARY, *job, RANK=str(rank), **world) for rank in range(3)])
    heartbeats = [set(re.findall(rb"heartbeat/\d", bytes(each))) for each in sent]
    assert sorted(len(each) for each in heartbeats if each) == [1, 1, 3]
