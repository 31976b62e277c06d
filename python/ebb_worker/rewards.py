"""Hosts a reward function.

A request has `samples`, `column_names` and `total_steps`. Its answer has `answers`, in which each
sample has either `reward` and `extras`, or `error`.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from ebb_worker.reward_forms import BATCH_FORMS, RewardFunction, Sample
from ebb_worker.reward_results import Answer, add_metrics, answer_for, plain, results_in
from ebb_worker.user_code import FAILURES, LOOP, explain


class RewardHost:
    def __init__(self, function: Callable[..., Any], form: str, kwargs: dict[str, Any]) -> None:
        self.function = RewardFunction(function, form, kwargs)

    def describe(self) -> dict[str, Any]:
        return {"takes_many_samples": self.function.form in BATCH_FORMS or self.function.is_async}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if self.function.form in BATCH_FORMS:
            return {"answers": self.score_batch(request)}
        return {"answers": self.score_each(request["samples"])}

    def score_batch(self, request: dict[str, Any]) -> list[Answer]:
        metrics: list[tuple[str, Any]] = []
        batch = self.function.call_for_batch(request, metrics)
        if inspect.isawaitable(batch):
            batch = LOOP.run_until_complete(batch)
        answers = [self.read(result) for result in results_in(batch, len(request["samples"]))]
        add_metrics(answers, [(name, plain(value)) for name, value in metrics])
        return answers

    def score_each(self, samples: list[Sample]) -> list[Answer]:
        """A plain function runs outside the event loop, so that it can start one of its own."""
        answers: list[Answer] = [{}] * len(samples)

        async def finish(index: int, result: Awaitable[Any]) -> None:
            try:
                answers[index] = self.read(await result)
            except FAILURES as error:
                answers[index] = {"error": explain(error)}

        tasks = []
        for index, sample in enumerate(samples):
            try:
                result = self.function.call_for_sample(sample)
            except FAILURES as error:
                answers[index] = {"error": explain(error)}
                continue
            if inspect.isawaitable(result):
                tasks.append(LOOP.create_task(finish(index, result)))
            else:
                answers[index] = self.read(result)
        if tasks:
            LOOP.run_until_complete(asyncio.wait(tasks))
        return answers

    def read(self, result: Any) -> Answer:
        try:
            return answer_for(result, self.function.form)
        except FAILURES as error:
            return {"error": explain(error)}
