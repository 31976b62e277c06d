"""Calls a reward function as verl, TRL or OpenRLHF would."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ebb_worker.user_code import UsageError

Sample = dict[str, Any]
Arguments = dict[str, Any]

BATCH_FORMS = ("trl", "verl_batch")
VERL_NAMES = ("data_source", "solution_str", "ground_truth", "extra_info")
# A function of any form gets each of these fields of a sample if it has a parameter of that name.
FIELDS = (
    "label",
    "prompt_tokens",
    "response_tokens",
    "finish_reason",
    "group",
    "step",
    "validation",
)


def detect_form(names: list[str]) -> str:
    """TRL comes first, because a function of its form may name any column."""
    for form, signs in (
        ("trl", {"completions", "completion_ids"}),
        ("verl_batch", {"solution_strs"}),
        ("verl", {"solution_str"}),
        ("openrlhf", {"queries"}),
    ):
        if signs.intersection(names):
            return form
    if names[1:2] == ["ground_truth"]:  # verl's built-in scorers name the response in many ways.
        return "verl"
    raise UsageError(
        "the function has none of the parameters solution_str (verl), solution_strs (verl_batch), "
        "completions (trl) and queries (openrlhf). Rename one, or set the key form"
    )


def verl_arguments(sample: Sample) -> Arguments:
    columns = sample["columns"] or {}
    values = (
        columns.get("data_source"),
        sample["response"],
        sample["label"],
        columns.get("extra_info") or {},
    )
    return dict(zip(VERL_NAMES, values, strict=True))


def trl_arguments(request: dict[str, Any], metrics: list[tuple[str, Any]]) -> Arguments:
    samples = request["samples"]

    def prompt(sample: Sample) -> Any:
        if "messages" in sample:
            return sample["messages"][: sample["prompt_messages"]]
        return sample["content"] or sample["prompt"]

    def completion(sample: Sample) -> Any:
        if "messages" in sample:
            return sample["messages"][sample["prompt_messages"] :]
        if isinstance(sample["content"], list):
            return [{"role": "assistant", "content": sample["response"]}]
        return sample["response"]

    columns = {
        name: [(sample["columns"] or {}).get(name) for sample in samples]
        for name in request["column_names"]
        if name not in ("prompt", "completion")
    }
    # TRL counts the steps that are complete.
    done = samples[0]["step"] - (0 if samples[0]["validation"] else 1)
    return columns | {
        "prompts": [prompt(sample) for sample in samples],
        "completions": [completion(sample) for sample in samples],
        "completion_ids": [sample["response_ids"] for sample in samples],
        "trainer_state": SimpleNamespace(global_step=done, max_steps=request["total_steps"]),
        "log_metric": lambda name, value: metrics.append((name, value)),
        "log_extra": lambda column, values: metrics.append((column, values)),
    }


class RewardFunction:
    """A user's function with its form. A signature that cannot work is refused at once."""

    def __init__(self, function: Callable[..., Any], form: str, kwargs: Arguments) -> None:
        if not callable(function) or inspect.isclass(function):
            raise UsageError(f"expected a function, got {function!r}")
        self.function = function
        self.kwargs = kwargs
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters
        self.form = detect_form(list(parameters)) if form == "auto" else form
        self.is_async = any(
            inspect.iscoroutinefunction(each) for each in (function, type(function).__call__)
        )
        self.takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

        # OpenRLHF passes three values in order, and verl's built-in scorers take two.
        self.positional = 3 if self.form == "openrlhf" else 0
        if self.form == "verl" and "solution_str" not in parameters:
            first = next(iter(parameters.values()), None)
            in_order = (
                first and first.kind is not first.VAR_KEYWORD and first.name not in VERL_NAMES
            )
            self.positional = 2 if in_order else 0
        self.names = set(list(parameters)[self.positional :])
        # A parameter with a default of its own, such as `step=0.1`, means something else.
        self.fields = [
            name
            for name in FIELDS
            if name in self.names
            and (
                parameters[name].default is None
                or parameters[name].default is inspect.Parameter.empty
            )
        ]
        self.check_signature()

    def check_signature(self) -> None:
        names = {"verl": VERL_NAMES, "verl_batch": tuple(name + "s" for name in VERL_NAMES)}
        offered = dict.fromkeys(names.get(self.form, ()))
        keywords = dict.fromkeys(self.fields) | self.accepted(offered) | self.kwargs
        # The other parameters of a TRL function are columns, which only a request can tell.
        bind = self.signature.bind_partial if self.form == "trl" else self.signature.bind
        self.check(bind, [None] * self.positional, keywords)

    def check(self, bind: Callable[..., Any], values: list[Any], keywords: Arguments) -> None:
        try:
            bind(*values, **keywords)
        except TypeError as error:
            source = "a column of the data or " if self.form == "trl" else ""
            raise UsageError(
                f"the function cannot be called in the form {self.form}: {error}. "
                f"Each further parameter must match {source}an entry of kwargs"
            ) from None

    def accepted(self, offered: Arguments) -> Arguments:
        if self.takes_any_keyword and not self.positional:
            return offered
        return {name: value for name, value in offered.items() if name in self.names}

    def call_for_sample(self, sample: Sample) -> Any:
        values: list[Any] = []
        offered: Arguments = {}
        if self.form == "openrlhf":
            # OpenRLHF passes lists of one sample, and an empty text where the data has no label.
            label = "" if sample["label"] is None else sample["label"]
            values = [[sample["whole"]], [sample["prompt"]], [label]]
        else:
            values = [sample["response"], sample["label"]][: self.positional]
            offered = self.accepted(verl_arguments(sample))
        fields = {name: sample[name] for name in self.fields}
        return self.function(*values, **(fields | offered | self.kwargs))

    def call_for_batch(self, request: dict[str, Any], metrics: list[tuple[str, Any]]) -> Any:
        """What the function logs through TRL's callbacks is appended to `metrics`."""
        samples = request["samples"]
        if self.form == "trl":
            offered = trl_arguments(request, metrics)
        else:
            rows = [verl_arguments(sample) for sample in samples]
            offered = {name + "s": [row[name] for row in rows] for name in VERL_NAMES}
        fields = {name: [sample[name] for sample in samples] for name in self.fields}
        keywords = fields | self.accepted(offered) | self.kwargs
        self.check(self.signature.bind, [], keywords)
        return self.function(**keywords)
