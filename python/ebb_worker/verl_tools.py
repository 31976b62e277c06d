"""Tools in verl's form: one object for all episodes, in which each episode creates an instance."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from ebb_worker.calls import THREADS, Message, accepted, invoke, number_of, text_of
from ebb_worker.user_code import UsageError


class Fields(dict[str, Any]):
    """Stands for verl's schema class where the user's file does not import verl."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return Fields(self[name]) if isinstance(self[name], dict) else self[name]

    def model_dump(self, **_: Any) -> Message:
        return dict(self)


def schema_object(schema: Message | None) -> Any:
    if schema is None:
        return None
    if "function" not in schema:
        schema = {"type": "function", "function": schema}
    verl = sys.modules.get("verl.tools.schemas")
    return verl.OpenAIFunctionToolSchema.model_validate(schema) if verl else Fields(schema)


def response_text(response: Any) -> str:
    """The text of a string or of verl's ToolResponse."""
    if getattr(response, "image", None) or getattr(response, "video", None):
        raise UsageError("the result holds an image or a video, and the policy reads only text")
    return (response.text or "") if hasattr(response, "text") else text_of(response)


class VerlTool:
    def __init__(self, tool_class: type, entry: Message) -> None:
        if not hasattr(tool_class, "execute"):
            raise UsageError(
                f"the class {tool_class.__name__} has no method 'execute', as verl's tools have. "
                "A class whose methods are tools is an environment"
            )
        if entry["kwargs"]:
            raise UsageError("a tool in verl's form takes config, and no kwargs")
        given = schema_object(entry["schema"])
        self.tool = tool_class(config=entry["config"] or {}, tool_schema=given)
        self.weight: float = entry["weight"]
        schema = getattr(self.tool, "tool_schema", None) or given
        if schema is None and hasattr(self.tool, "get_openai_tool_schema"):
            schema = self.tool.get_openai_tool_schema()
        if schema is None:
            raise UsageError(
                f"the class {tool_class.__name__} has no schema, and the job gives none"
            )
        if hasattr(schema, "model_dump"):
            schema = schema.model_dump(exclude_unset=True, exclude_none=True)
        self.schema: Message = schema


class VerlInstance:
    """One episode's instance of a tool. It is created when it is first needed."""

    def __init__(self, tool: VerlTool, episode: int, record: Message) -> None:
        self.tool = tool
        self.id = f"episode-{episode}"
        self.is_created = False
        # A table gives null for the fields that only its other rows have.
        extra_info = record.get("extra_info")
        holder = extra_info if isinstance(extra_info, dict) else {}
        by_tool = record.get("tools_kwargs") or holder.get("tools_kwargs") or {}
        self.kwargs: Message = by_tool.get(tool.schema["function"]["name"]) or {}

    async def run(self, name: str, *args: Any) -> Any:
        """Calls a method, if the tool has it, with the record's arguments for that method."""
        method: Callable[..., Any] | None = getattr(self.tool.tool, name, None)
        if method is None:
            return None
        kwargs = self.kwargs.get(name + "_kwargs") or {}
        # verl has passed those of `create` both one by one and as one dict.
        if name == "create":
            kwargs = kwargs | {"create_kwargs": kwargs}
        takes_id = name != "create" or "instance_id" in inspect.signature(method).parameters
        ids = (self.id,) if takes_id else ()
        return await invoke(THREADS, method, *ids, *args, **accepted(method, kwargs))

    async def create(self) -> None:
        if self.is_created:
            return
        created = await self.run("create")
        if created is not None:
            self.id = created[0] if isinstance(created, tuple) else created
        self.is_created = True

    async def call(self, arguments: Message) -> tuple[str, float]:
        await self.create()
        result = await self.run("execute", arguments)
        response, reward = result[:2] if isinstance(result, tuple) else (result, None)
        return response_text(response), self.tool.weight * number_of(reward)

    async def final_reward(self) -> float:
        if self.tool.weight == 0 or not hasattr(self.tool.tool, "calc_reward"):
            return 0.0
        await self.create()
        return self.tool.weight * number_of(await self.run("calc_reward"))

    async def release(self) -> None:
        if self.is_created:
            await self.run("release")
