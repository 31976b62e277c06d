"""Hosts the entries of a job's `tools` that are Python."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebb_worker.calls import THREADS, Message, invoke, text_of, tool_answer
from ebb_worker.tool_schemas import check_arguments, tool_schema
from ebb_worker.user_code import FAILURES, UsageError, explain, load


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


def load_tool(entry: Message) -> FunctionTool:
    return FunctionTool(load(Path(entry["file"]), entry["name"]), entry["name"], entry["kwargs"])


class ToolsHost:
    def __init__(self, entries: list[Message], max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.tools: dict[str, FunctionTool] = {}
        self.descriptions: list[Message] = []
        for entry in entries:
            try:
                tool = load_tool(entry)
                self.tools[tool.schema["function"]["name"]] = tool
            except FAILURES as error:
                self.descriptions.append({"key": entry["key"], "error": explain(error)})
                return
            self.descriptions.append(
                {"key": entry["key"], "schema": tool.schema, "is_stateful": False}
            )

    def describe(self) -> Message:
        return {"tools": self.descriptions}

    async def answer(self, request: Message) -> Message:
        tool = self.tools[request["name"]]
        return await tool_answer(tool.call(request["arguments"]), self.max_bytes)
