"""The worker's side of the protocol, in which each JSON line is answered with one.

The first line holds the worker's own sources, and bootstrap.py has read it. The second names what
to host: `kind`, `file`, `name` and `settings`. It is answered with the host's description. Each
further line is a request for that host. Any answer may be `{"error": "why"}` instead.

The hosts of tools and environments answer many requests at once, as episodes.py describes. The
kind `wandb` hosts no file of the user's, and has only `settings`.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TextIO

from ebb_worker.rewards import RewardHost
from ebb_worker.user_code import FAILURES, explain, load
from ebb_worker.wandb_run import WandbHost

Message = dict[str, Any]


class Host(Protocol):
    """Serves one object of a user's file. It is made from that object and its settings."""

    def describe(self) -> Message: ...

    def answer(self, request: Message) -> Message: ...


HOSTS: dict[str, Callable[..., Host]] = {"reward": RewardHost}


def take_pipes() -> tuple[TextIO, TextIO]:
    """Keeps the trainer's pipes from the user's code, whose prints go to standard error."""
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, answers


def serve() -> None:
    requests, answers = take_pipes()

    def send(message: Message) -> None:
        # JSON cannot hold the lone surrogates that a Python string can.
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace").decode()
        print(line, file=answers, flush=True)

    send({})
    host: Host | None = None
    for line in requests:
        if line.isspace():
            continue
        request = json.loads(line)
        try:
            if host is None and request["kind"] == "wandb":
                host = WandbHost(**request["settings"])
                send(host.describe())
                continue
            if host is None and request["kind"] not in HOSTS:
                from ebb_worker.episodes import serve_episodes

                return serve_episodes(request["kind"], request["settings"], requests, send)
            if host is None:
                hosted = load(Path(request["file"]), request["name"])
                host = HOSTS[request["kind"]](hosted, **request["settings"])
                send(host.describe())
            else:
                send(host.answer(request))
        except FAILURES as error:
            send({"error": explain(error)})
