"""Calls a user's code without blocking other episodes, and turns the outcome into text."""

import inspect
import json
import math
import re
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from ebb_worker.user_code import LOOP, UsageError, explain

Message = dict[str, Any]

# No call waits for a thread. Ebb's episodes bound how many run at once.
THREADS = ThreadPoolExecutor(max_workers=sys.maxsize)
LOOP.set_default_executor(THREADS)

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


async def invoke(
    threads: Executor, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Runs an `async` function in the event loop, and a plain one on a thread."""

    def run() -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # A future cannot hold it.
            raise RuntimeError("StopIteration") from error

    is_async = inspect.iscoroutinefunction(function)
    result = run() if is_async else await LOOP.run_in_executor(threads, run)
    return await result if inspect.isawaitable(result) else result


def accepted(function: Callable[..., Any], kwargs: Message) -> Message:
    """Those of the keyword arguments that the function takes."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return kwargs
    return {key: value for key, value in kwargs.items() if key in parameters}


def number_of(reward: Any) -> float:
    """A reward may be a NumPy or PyTorch scalar, and None is 0."""
    value = reward.item() if hasattr(reward, "item") else reward
    if value is None:
        return 0.0
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UsageError(f"the reward {value!r:.200} is no finite number")
    return float(value)


def is_content_block(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in ("text", "image")


def text_of(result: Any) -> str:
    """What the policy reads of a result. Lists and dicts become JSON."""
    if isinstance(result, list) and result and all(map(is_content_block, result)):
        if any(block["type"] != "text" for block in result):
            raise UsageError("the result holds an image, and the policy reads only text")
        return "".join(block["text"] for block in result)
    if isinstance(result, dict | list):
        return json.dumps(result, ensure_ascii=False, default=str)
    return str(result)


async def tool_answer(call: Awaitable[tuple[str, float]], max_bytes: int) -> Message:
    """The answer to a `call` request. A failure's text is the same in every run."""
    try:
        text, reward = await call
        failed = False
    except BaseException as error:
        explain(error)  # It prints the traceback, for the user.
        text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
        text, reward, failed = ADDRESS.sub("", text), 0.0, True
    # Ebb cuts the text to its limit, and needs only to see that it is longer.
    return {"text": text[: max_bytes + 1], "failed": failed, "reward": reward}
