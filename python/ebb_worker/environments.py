"""Hosts an environment class in TRL's or OpenRLHF's form. Each episode has an object of its own."""

import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ebb_worker.calls import Message, accepted, invoke, number_of, text_of, tool_answer
from ebb_worker.tool_schemas import check_arguments, tool_schema
from ebb_worker.user_code import UsageError, load


def form_of(environment: type[Any]) -> str:
    """A class in TRL's form may have a tool that is named `step` too."""
    if any(base.__name__ == "AgentInstanceBase" for base in environment.__mro__):
        return "openrlhf"
    if not hasattr(environment, "step"):
        return "trl"
    takes_states = {"states", "state_dict"} & set(inspect.signature(environment.step).parameters)
    return "openrlhf" if takes_states or not hasattr(environment, "reset") else "trl"


def tools_of(environment: type) -> dict[str, Message]:
    tools = {}
    for name, method in inspect.getmembers(environment, inspect.isfunction):
        if name not in ("reset", "get_reward") and not name.startswith("_"):
            is_static = isinstance(inspect.getattr_static(environment, name), staticmethod)
            receiver = [] if is_static else list(inspect.signature(method).parameters)[:1]
            tools[name] = tool_schema(method, name, hidden=receiver)
    return tools


def prompt_with(prompt: Any, observation: Any) -> list[Message]:
    """Appends what `reset` has returned to the prompt's last message, as TRL does."""
    messages = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt or ""}]
    if observation is None:
        return messages
    content = text_of(messages[-1]["content"] or "") + text_of(observation)
    return [*messages[:-1], messages[-1] | {"content": content}]


def field(result: Any, name: str, method: str) -> Any:
    if not isinstance(result, dict) or name not in result:
        raise UsageError(f"{method} must return a dict with '{name}', and returned {result!r:.200}")
    return result[name]


class Episode:
    """Plain methods all run on one thread, to which objects such as SQLite's are bound."""

    def __init__(self, label: Any) -> None:
        self.label = label
        self.thread = ThreadPoolExecutor(max_workers=1)
        self.environment: Any = None

    async def run(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return await invoke(self.thread, getattr(self.environment, method), *args, **kwargs)

    async def reset_trl(self, request: Message) -> Any:
        row = accepted(self.environment.reset, request["record"] or {})
        observation = await self.run("reset", **row)
        if request["prompt"] is None and observation is None:
            return None
        return prompt_with(request["prompt"], observation)

    async def reset_openrlhf(self, request: Message) -> str:
        states = {"observation": request["prompt_text"], "label": self.label}
        if hasattr(self.environment, "reset"):
            states = await self.run("reset", states)
        return str(field(states, "observation", "reset"))

    async def call(self, schema: Message, arguments: Message) -> tuple[str, float]:
        check_arguments(arguments, schema)
        return text_of(await self.run(schema["function"]["name"], **arguments)), 0.0

    async def step(self, request: Message) -> Message:
        states = {
            "observation_text": request["context"],
            "action_text": request["text"],
            "label": self.label,
            "sampling_params": None,
        }
        result = await self.run("step", states)
        reward = number_of(field(result, "rewards", "step"))
        for name in ("environment_images", "sampling_params"):
            if result.get(name):
                raise UsageError(f"step has returned {name}, which Ebb does not support")
        return {
            "reply": str(field(result, "environment_feedback", "step") or ""),
            "reward": reward,
            "done": bool(field(result, "done", "step")),
        }


class EnvironmentHost:
    def __init__(self, file: str, name: str, form: str, kwargs: Message, max_bytes: int) -> None:
        self.create: Callable[..., Any] = load(Path(file), name)
        self.kwargs = kwargs
        self.max_bytes = max_bytes
        self.episodes: dict[int, Episode] = {}
        try:
            inspect.signature(self.create).bind(**kwargs)
        except TypeError as error:
            raise UsageError(f"kwargs do not fit {name}: {error}") from None
        environment = self.create if inspect.isclass(self.create) else type(self.create(**kwargs))
        self.form = form_of(environment) if form == "auto" else form
        needed = "reset" if self.form == "trl" else "step"
        if not hasattr(environment, needed):
            raise UsageError(f"{name} has no method '{needed}', which the form {self.form} needs")
        self.tools = tools_of(environment) if self.form == "trl" else {}
        self.has_final_reward = self.form == "trl" and hasattr(environment, "get_reward")

    def describe(self) -> Message:
        return {
            "form": self.form,
            "tools": list(self.tools.values()),
            "has_final_reward": self.has_final_reward,
        }

    async def answer(self, request: Message) -> Message:
        if request["type"] == "reset":
            episode = self.episodes[request["episode"]] = Episode(request["label"])
            episode.environment = await invoke(episode.thread, self.create, **self.kwargs)
            reset = episode.reset_trl if self.form == "trl" else episode.reset_openrlhf
            return {"prompt": await reset(request)}
        if request["type"] == "close":
            if closed := self.episodes.pop(request["episode"], None):
                # The object's finalizer runs on its thread, and after a call that still runs there.
                closed.thread.submit(setattr, closed, "environment", None)
                closed.thread.shutdown(wait=False)
            return {}
        episode = self.episodes[request["episode"]]
        if request["type"] == "call":
            call = episode.call(self.tools[request["name"]], request["arguments"])
            return await tool_answer(call, self.max_bytes)
        if request["type"] == "step":
            return await episode.step(request)
        return {"reward": number_of(await episode.run("get_reward"))}
