"""Asks `ebb data` what it reads."""

import json

from ebb_binary import TINY_JOB, run


def show(source, *arguments, job="sft", **options):
    """Runs `ebb data` on `source` as the validation data of a tiny job."""
    given = f"data.validation={json.dumps(str(source))}"
    return run(
        *("data", TINY_JOB.with_stem(job), given, *arguments),
        *("--validation", "--json", "-n", 10**6),
        **options,
    )


def texts_in(result):
    examples = json.loads(result.stdout)["examples"]
    return [example["text"].removesuffix("<|endoftext|>") for example in examples]


def texts_of(source, *arguments, **options):
    return texts_in(show(source, *arguments, **options))


def refusal_of(source, *arguments, **options):
    return show(source, *arguments, status=2, **options).stderr
