"""An OpenEnv server for guessing a number. Its argument is the port."""

import random
import re
import sys
from typing import Any

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Guess(Action):  # type: ignore[misc]
    text: str


class Hint(Observation):  # type: ignore[misc]
    text: str


class Game(Environment):  # type: ignore[misc]
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed: int | None = None, **kwargs: Any) -> Hint:
        self.secret = random.Random(seed).randint(1, 16)
        return Hint(text="Guess my number, from 1 to 16. Answer with a number alone.")

    def step(self, action: Guess, **kwargs: Any) -> Hint:
        numbers = re.findall(r"\d{1,9}", action.text)
        if not numbers:
            return Hint(text="Answer with a number.")
        guess = int(numbers[-1])
        if guess == self.secret:
            return Hint(text="Right.", reward=1.0, done=True)
        return Hint(text="Higher." if guess < self.secret else "Lower.")

    @property
    def state(self) -> State:
        return State()


app = create_app(Game, Guess, Hint, max_concurrent_envs=256)

if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
