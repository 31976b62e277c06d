"""Lets a verifiers environment drive Ebb's episodes."""

import asyncio
import json
import sys
from typing import Any

import verifiers as vf
from datasets import Dataset
from openai import AsyncOpenAI


def add(a: int, b: int) -> str:
    """Adds two numbers."""
    return str(a + b)


def has_answer(completion: Any, answer: str) -> float:
    return float(answer in (completion[-1].content or ""))


# Any environment can stand here, such as vf.load_environment("gsm8k"). Its own data set is not
# used: the episodes come from the job's data.
environment = vf.ToolEnv(
    dataset=Dataset.from_list([{"question": "", "answer": ""}]),
    tools=[add],
    rubric=vf.Rubric(funcs=[has_answer]),
    max_turns=3,
)


async def play(line: dict[str, Any]) -> None:
    task = {"prompt": line["prompt"], "answer": line["label"], "example_id": line["episode"]}
    try:
        async with AsyncOpenAI(base_url=line["base_url"], api_key=line["api_key"]) as openai:
            client = vf.OpenAIChatCompletionsClient(openai)
            output = await environment.run_rollout(task, client, line["model"], {})
        answer = (
            {"error": str(output["error"])} if output["error"] else {"reward": output["reward"]}
        )
    except Exception as error:
        answer = {"error": repr(error)}
    print(json.dumps({"episode": line["episode"]} | answer), flush=True)


async def main() -> None:
    async with asyncio.TaskGroup() as episodes:
        while text := await asyncio.to_thread(sys.stdin.readline):
            if not text.isspace():
                episodes.create_task(play(json.loads(text)))


asyncio.run(main())
