"""The worker describes a function exactly as transformers does, so prompts are the same."""

import json
import sys
from pathlib import Path
from typing import Any, Literal, Optional

import pytest
from transformers.utils import get_json_schema

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
from ebb_worker.tool_schemas import tool_schema  # noqa: E402


def nothing():
    """Takes nothing."""


async def scalars(a: int, b: float, c: str = "", *, d: bool = False) -> None:
    """Has a description

    of two paragraphs.

    Args:
        a: One line.
        b:
            It starts on the next line,

            and has a gap.
        c: A drink. (Choices: [" tea", "coffee "])
        d: It names a thing: this one.

    Returns:
        Two
        lines.

    Raises:
        ValueError: Never.
    """


def unions(
    a: Optional[int],  # noqa: UP045
    b: str | int | None,
    c: list[int] | str,
    d: Literal["x", 1] | int,
    e: Any | None = None,
) -> "int | str":
    """Takes unions.

    Args:
        a: First.
        b: Second.
        c: Third.
        d: Fourth.
        e: Fifth.
    """


def containers(
    a: list,
    b: list[list[str]],
    c: dict[str, float],
    d: tuple[int, str],
    e: Path,
    f: Literal["x", "y"],
    g: Any,
):
    """Takes containers.
    Args:
        a: First.
        b: Second.
        c: Third.
        d: Fourth.
        e: Fifth.
        f: Sixth.
        g: Seventh.
    Returns: On the same line.
    """


def empty_note(a: int, b: int = 0) -> dict:
    """Says little.

    Args:
        a: A link follows.
            https://example.com/a
        b:
    """


@pytest.mark.parametrize("function", [nothing, scalars, unions, containers, empty_note])
def test_a_schema_is_that_of_transformers_with_its_keys_in_the_same_order(function):
    schema = tool_schema(function, function.__name__)
    assert json.dumps(schema, indent=1) == json.dumps(get_json_schema(function), indent=1)
