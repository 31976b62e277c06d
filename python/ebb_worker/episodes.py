"""Serves the tools or the environment of many episodes at once.

A request has an `id`, which its answer repeats, and a `type`. Answers go out in any order, and any
may be `{"id": ..., "error": "why"}`.

    ping     It is answered at once, which shows that the worker is not blocked.
    reset    It has `episode` and `record`, and begins that episode.
    call     It has `name` and `arguments`. The answer has `text`, `failed` and `reward`.
    step     It has the turn's `text` and `context`. The answer has `reply`, `reward` and `done`.
    finish   The answer has the episode's final `reward`.
    close    It has no `id` and gets no answer.
"""

import asyncio
import json
import sys
import threading
from collections.abc import Callable
from typing import Any, Protocol, TextIO

from ebb_worker.calls import Message
from ebb_worker.environments import EnvironmentHost
from ebb_worker.tools import ToolsHost
from ebb_worker.user_code import LOOP, explain


class EpisodeHost(Protocol):
    def describe(self) -> Message: ...

    async def answer(self, request: Message) -> Message: ...


HOSTS: dict[str, Callable[..., EpisodeHost]] = {"tools": ToolsHost, "environment": EnvironmentHost}


def serve_episodes(
    kind: str, settings: dict[str, Any], requests: TextIO, send: Callable[[Message], None]
) -> None:
    """Returns when the requests have ended and all of them are answered."""
    asyncio.set_event_loop(LOOP)
    host = HOSTS[kind](**settings)
    send(host.describe())
    running: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.

    async def respond(request: Message) -> None:
        try:
            answer = {} if request["type"] == "ping" else await host.answer(request)
        except BaseException as error:  # A user's `sys.exit` must not end the other episodes.
            answer = {"error": explain(error)}
        if "id" in request:
            send({"id": request["id"], **answer})
        elif "error" in answer:
            print("Closing an episode has failed:", answer["error"], file=sys.stderr)

    def begin(request: Message) -> None:
        task = LOOP.create_task(respond(request))
        running.add(task)
        task.add_done_callback(running.discard)

    def read() -> None:
        try:
            for line in requests:
                LOOP.call_soon_threadsafe(begin, json.loads(line))
        finally:
            LOOP.call_soon_threadsafe(LOOP.stop)

    threading.Thread(target=read, daemon=True).start()
    LOOP.run_forever()
    if running:
        LOOP.run_until_complete(asyncio.wait(running))
