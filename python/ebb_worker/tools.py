"""Hosts the entries of a job's `tools` that are Python."""

import asyncio
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebb_worker.calls import THREADS, Message, invoke, text_of, tool_answer
from ebb_worker.tool_schemas import check_arguments, tool_schema
from ebb_worker.user_code import FAILURES, UsageError, explain, load
from ebb_worker.verl_tools import VerlInstance, VerlTool


class FunctionTool:
    def __init__(self, function: Callable[..., Any], name: str, kwargs: dict[str, Any]) -> None:
        if not inspect.isroutine(function):
            raise UsageError(f"'{name}' is not a function")
        try:
            inspect.signature(function).bind_partial(**kwargs)
        except TypeError as error:
            raise UsageError(f"kwargs do not fit {name}: {error}") from None
        self.function = function
        self.kwargs = kwargs
        self.schema = tool_schema(function, name, hidden=kwargs)

    async def call(self, arguments: dict[str, Any]) -> tuple[str, float]:
        check_arguments(arguments, self.schema)
        return text_of(await invoke(THREADS, self.function, **arguments, **self.kwargs)), 0.0


def import_class(entry: Message) -> Any:
    """Finds a class by its dotted name, as verl's tool config gives it."""
    sys.path.extend(folder for folder in entry["folders"] if folder not in sys.path)
    module, _, name = entry["name"].rpartition(".")
    return getattr(importlib.import_module(module), name)


def load_tool(entry: Message) -> FunctionTool | VerlTool:
    found = load(Path(entry["file"]), entry["name"]) if "file" in entry else import_class(entry)
    if inspect.isclass(found):
        return VerlTool(found, entry)
    if entry["config"] is not None or entry["schema"] is not None or entry["weight"] != 1:
        raise UsageError("config, schema and weight are for a class in verl's form")
    return FunctionTool(found, entry["name"], entry["kwargs"])


class ToolsHost:
    def __init__(self, entries: list[Message], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.functions: dict[str, FunctionTool] = {}
        self.classes: dict[str, VerlTool] = {}
        self.episodes: dict[int, dict[str, VerlInstance]] = {}
        self.descriptions: list[Message] = []
        for entry in entries:
            try:
                description = self.add(load_tool(entry))
            except FAILURES as error:
                description = {"error": explain(error)}
            self.descriptions.append({"key": entry["key"], **description})
            if "error" in description:
                break

    def add(self, tool: FunctionTool | VerlTool) -> Message:
        name = tool.schema["function"]["name"]
        if isinstance(tool, VerlTool):
            self.classes[name] = tool
        else:
            self.functions[name] = tool
        return {"schema": tool.schema, "is_stateful": isinstance(tool, VerlTool)}

    def describe(self) -> Message:
        return {"tools": self.descriptions}

    async def answer(self, request: Message) -> Message:
        episode = request["episode"]
        if request["type"] == "call":
            tool = self.functions.get(request["name"]) or self.episodes[episode][request["name"]]
            return await tool_answer(tool.call(request["arguments"]), self.max_bytes)
        if request["type"] == "finish":
            rewards = [await each.final_reward() for each in self.episodes[episode].values()]
            return {"reward": sum(rewards)}
        if request["type"] == "reset":
            self.episodes[episode] = {
                name: VerlInstance(tool, episode, request["record"] or {})
                for name, tool in self.classes.items()
            }
        else:
            instances = self.episodes.pop(episode, {}).values()
            await asyncio.gather(*(instance.release() for instance in instances))
        return {}
