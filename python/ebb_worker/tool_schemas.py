"""Describes a function as a tool, from its type hints and its Google-style docstring.

Where transformers' `get_json_schema` gives a schema, this one is the same, key for key and in the
same order, so that a chat template writes the same prompt.
"""

import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Collection
from typing import Any

from ebb_worker.user_code import UsageError

Schema = dict[str, Any]

SCALARS: dict[Any, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    type(None): "null",
}


def union_schema(members: tuple[Any, ...]) -> Schema:
    options = [schema_of(member) for member in members if member is not type(None)]
    names: list[Any] = [option.get("type") for option in options]
    if len(options) == 1:
        schema = options[0]
    elif all(isinstance(name, str) for name in names):
        schema = {"type": sorted(names)}
    else:
        schema = {"anyOf": options}
    return schema | {"nullable": True} if len(options) < len(members) else schema


def schema_of(hint: Any) -> Schema:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is None:
        return {} if hint is Any else {"type": SCALARS.get(hint, "object")}
    if origin in (typing.Union, types.UnionType):
        return union_schema(members)
    if origin is typing.Literal and all(type(value) in SCALARS for value in members):
        names = list(dict.fromkeys(SCALARS[type(value)] for value in members))
        return {"type": names[0] if len(names) == 1 else names, "enum": list(members)}
    if origin is dict:
        values = {"additionalProperties": schema_of(members[1])} if members else {}
        return {"type": "object", **values}
    if origin in (list, tuple) and not members:
        return {"type": "array"}
    if origin is list or (origin is tuple and members[-1] is ...):
        return {"type": "array", "items": schema_of(members[0])}
    if origin is tuple:
        return {"type": "array", "prefixItems": [schema_of(member) for member in members]}
    raise UsageError(f"the type hint {hint} has no JSON schema")


def before(text: str, *headings: str) -> str:
    return re.split("|".join(headings), text, maxsplit=1)[0].strip()


def section(docstring: str, heading: str, *later_headings: str) -> str | None:
    """The text under a heading that has a line of its own."""
    parts = re.split(rf"\n\s*{heading}\n", docstring, maxsplit=1)
    return before(parts[1], *later_headings) if len(parts) == 2 else None


def argument_notes(docstring: str) -> dict[str, str]:
    notes: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in (section(docstring, "Args:", "Returns:", "Raises:") or "").split("\n"):
        if entry := re.match(r"\s*(\w+):(.*)", line):
            lines = notes[entry[1]] = [entry[2]]
        else:
            lines.append(line)
    return {name: " ".join(filter(None, map(str.strip, note))) for name, note in notes.items()}


def add_note(schema: Schema, note: str) -> None:
    """A note may end with the values that are allowed, as in `(choices: ["a", "b"])`."""
    if choices := re.search(r"(?i)\(choices:(.*)\)$", note):
        values = json.loads(choices[1])
        schema["enum"] = [value.strip() if isinstance(value, str) else value for value in values]
        note = note[: choices.start()].rstrip()
    schema["description"] = note


def tool_schema(function: Callable[..., Any], name: str, hidden: Collection[str] = ()) -> Schema:
    """The tool in OpenAI's form, without the parameters in `hidden`."""
    docstring = (inspect.getdoc(function) or "").strip()
    hints = typing.get_type_hints(function)
    notes = argument_notes(docstring)
    parameters: Schema = {"type": "object", "properties": {}}
    for key, parameter in inspect.signature(function).parameters.items():
        if key in hidden or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if key not in hints:
            raise UsageError(f"the parameter '{key}' of {name} has no type hint")
        parameters["properties"][key] = schema_of(hints[key])
        if key in notes:
            add_note(parameters["properties"][key], notes[key])
        if parameter.default is parameter.empty:
            parameters.setdefault("required", []).append(key)
    description = before(docstring, "Args:", "Returns:", "Raises:")
    described = {"name": name, "description": description, "parameters": parameters}
    if "return" in hints:
        returns = section(docstring, "Returns:", "Raises:")
        note = {} if returns is None else {"description": returns}
        described["return"] = schema_of(hints["return"]) | note
    return {"type": "function", "function": described}


def fits(value: Any, schema: Schema) -> bool:
    """Whether the value has the schema's type. What lies inside a list or a dict is not checked."""
    names = schema.get("type", "object")
    names = [names] if isinstance(names, str) else names
    # Any class, and a bare `list`, is described as an object.
    if "object" in names or (value is None and schema.get("nullable")):
        return True
    name = "array" if isinstance(value, list) else SCALARS.get(type(value))
    return name in names or (name == "integer" and "number" in names)


def check_arguments(arguments: dict[str, Any], tool: Schema) -> None:
    """Raises a UsageError that tells the policy what is wrong with its arguments."""
    parameters = tool["function"]["parameters"]
    properties, required = parameters["properties"], parameters.get("required", [])
    for key, value in arguments.items():
        if key not in properties:
            known = ", ".join(properties) or "none"
            raise UsageError(f"there is no argument '{key}'. The arguments are: {known}")
        if value is None and key not in required:
            continue
        if not fits(value, properties[key]):
            raise UsageError(f"the argument '{key}' must be of type {properties[key]['type']}")
    for key in required:
        if key not in arguments:
            raise UsageError(f"the argument '{key}' is missing")
