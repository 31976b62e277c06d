"""Turns what a reward function returns into the answers that the trainer reads."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from ebb_worker.user_code import UsageError

Answer = dict[str, Any]

LARGEST_FLOAT32 = 3.4028234663852886e38


def plain(value: Any) -> Any:
    """NumPy's and PyTorch's arrays and scalars become lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def number_in(value: Any) -> float | None:
    """The value as a float, if it is a number or a list of just one, and is finite in fp32."""
    value = plain(value)
    if isinstance(value, list | tuple) and len(value) == 1:
        return number_in(value[0])
    if not hasattr(value, "__float__"):
        return None
    try:
        number = float(value)
    except (OverflowError, TypeError, ValueError):
        return None
    return number if math.isfinite(number) and abs(number) <= LARGEST_FLOAT32 else None


def extras_in(values: Iterable[tuple[Any, Any]]) -> dict[str, float]:
    """Only numbers and truth values can be metrics."""
    numbers = ((str(name), number_in(value)) for name, value in values)
    return {name: number for name, number in numbers if number is not None}


def answer_for(result: Any, form: str) -> Answer:
    """The answer for one sample. A result that holds no reward is a UsageError."""
    extras: dict[Any, Any] = {}
    reward = result
    if isinstance(result, Mapping):
        extras = dict(result)
        key = "rewards" if form == "openrlhf" else "score"
        if key not in extras:
            raise UsageError(
                f"the function returned a dict without '{key}': {reprlib.repr(result)}"
            )
        reward = extras.pop(key)
        if form == "openrlhf":
            extras |= extras.pop("extra_logs", None) or {}
    if form == "trl":
        extras["not_applicable"] = result is None
        reward = 0 if result is None else reward
    number = number_in(reward)
    if number is None:
        raise UsageError(f"the function returned {reprlib.repr(reward)}, not a finite number")
    return {"reward": number, "extras": extras_in(extras.items())}


def results_in(batch: Any, count: int) -> list[Any]:
    """The result for each of `count` samples, from what a function of a batch returned."""
    batch = plain(batch)
    if not isinstance(batch, Iterable) or isinstance(batch, str | bytes | Mapping):
        raise UsageError(f"the function returned {reprlib.repr(batch)}, not a list of rewards")
    results = list(batch)
    if len(results) != count:
        raise UsageError(f"the function returned {len(results)} rewards for {count} samples")
    return results


def add_metrics(answers: list[Answer], metrics: list[tuple[str, Any]]) -> None:
    """A metric has a value for each sample, or one for the batch. Repeated ones are averaged."""
    for index, answer in enumerate(answers):
        values: dict[str, list[float]] = {}
        for name, value in metrics:
            for_each = isinstance(value, list | tuple) and len(value) == len(answers)
            number = number_in(value[index] if for_each else value)
            if number is not None:
                values.setdefault(str(name), []).append(number)
        if "extras" in answer:
            answer["extras"] |= {name: sum(each) / len(each) for name, each in values.items()}
