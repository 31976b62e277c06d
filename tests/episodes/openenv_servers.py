"""The OpenEnv servers of openenv_test.cpp, in one process because importing openenv is slow."""

import os
import sys
import threading

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../examples/openenv"))
import game_server as example  # noqa: E402

barrier = threading.Barrier(50)
hang_up = threading.Event()


class Move(Action):
    by: int
    how: str = ""


class Place(Observation):
    position: int
    note: str = ""


class Walk(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, start=0, goal=None):
        self.position, self.goal = start, goal
        return Place(position=start, note=f"seed {seed}", metadata={"id": os.urandom(4).hex()})

    def step(self, action):
        if action.how == "meet":
            barrier.wait(30)
        if action.how == "hang":
            threading.Event().wait(3)
        if action.how == "raise":
            raise ValueError("the way is blocked")
        if action.how == "hang up":
            hang_up.set()
        self.position += action.by
        arrived = self.position == self.goal
        return Place(position=self.position, reward=arrived, done=arrived)


class Notes(MCPEnvironment):
    state = State()

    def __init__(self):
        tools = FastMCP("notes")
        notes = []

        @tools.tool
        def note(text: str) -> str:
            """Takes a note."""
            notes.append(text)
            return " ".join(notes)

        super().__init__(tools)

    def reset(self, **kwargs):
        return Observation()

    def _step_impl(self, action, **kwargs):
        raise NotImplementedError


apps = FastAPI()
apps.mount("/example", example.app)
apps.mount("/walk", create_app(Walk, Move, Place, max_concurrent_envs=64))
apps.mount("/small", create_app(Walk, Move, Place, max_concurrent_envs=2))
apps.mount("/notes", create_app(Notes, CallToolAction, CallToolObservation))


async def app(scope, receive, send):
    """Hangs up once, in the place of an answer, after a move that asks for it."""

    async def send_or_hang_up(message):
        if hang_up.is_set() and not os.path.exists("hung_up"):
            open("hung_up", "w").close()
            message = {"type": "websocket.close"}
        await send(message)

    await apps(scope, receive, send_or_hang_up)


uvicorn.run(
    app, port=int(sys.argv[1]), log_level="critical", ws_ping_interval=0.1, ws_ping_timeout=1
)
