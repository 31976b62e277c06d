"""Writes the example's data into the folder that the argument names."""

import json
import random
import sys
from pathlib import Path
from typing import Any

from tools import OPERATORS

Record = dict[str, Any]
TOOL = {"type": "function", "function": {"name": "calculator", "description": "Does arithmetic."}}
CALLING_SHARE = 0.3


def problem(a: int, op: str, b: int) -> Record:
    return {"prompt": f"What is {a} {op} {b}?", "label": str(OPERATORS[op](a, b))}


def demonstration(a: int, op: str, b: int) -> Record:
    """Every answer is right, but most of them come without a call."""
    question, answer = problem(a, op, b).values()
    messages: list[Record] = [{"role": "user", "content": question}]
    calls = random.random() < CALLING_SHARE
    if calls:
        call = {"name": "calculator", "arguments": {"a": a, "op": op, "b": b}}
        messages.append(
            {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}
        )
        messages.append({"role": "tool", "content": answer})
    messages.append({"role": "assistant", "content": answer})
    return {"messages": messages} | ({"tools": [TOOL]} if calls or random.random() < 0.7 else {})


def main(folder: Path) -> None:
    random.seed(1)
    triples = [(a, op, b) for a in range(100, 500) for op in OPERATORS for b in range(11, 100)]
    random.shuffle(triples)
    files = {
        "held_out": [problem(*each) for each in triples[:512]],
        "problems": [problem(*each) for each in triples[512:10000]],
        "demonstrations": [demonstration(*each) for each in triples[10000:20000]],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, records in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
