"""Large data is tokenized on all cores and cached, and neither changes what is trained."""

import json
import os
import random
import shutil

import pytest
from ebb_binary import BINARY, TINY_MODEL, as_overrides, run, tiny_job

RECORDS = 2200
FROM_CACHE = "the tokenized data comes from"
KINDS = {
    "sft": lambda text: {"prompt": text(20), "completion": text(20)},
    "dpo": lambda text: {"prompt": text(20), "chosen": text(20), "rejected": text(20)},
    "grpo": lambda text: {"prompt": text(40), "label": {"value": random.random()}},
}


class Workspace:
    def __init__(self, folder, algorithm="sft"):
        self.folder, self.algorithm, self.runs = folder, algorithm, 0
        self.data, self.cache = folder / "data.jsonl", folder / "cache"
        self.model = shutil.copytree(TINY_MODEL, folder / "model")
        random.seed(0)

        def text(most):
            return "".join(random.choices("abcdé ", k=random.randint(1, most)))

        # The padding takes the file over the size from which it is cached.
        self.lines = [
            json.dumps(KINDS[algorithm](text) | {"id": "x" * 2000}) + "\n" for _ in range(RECORDS)
        ]
        self.data.write_text("".join(self.lines))

    def train(self, job=None, *arguments, **options):
        """Returns the log, and what the run wrote."""
        self.runs += 1
        output = self.folder / f"run-{self.runs}"
        limit = "data.max_prompt_tokens" if self.algorithm == "grpo" else "data.max_tokens"
        settings = {"data.train": str(self.data), "models.policy.path": str(self.model)}
        settings |= {limit: 36, "data.overlong": "drop", "train.steps": 1} | (job or {})
        log = run(
            *tiny_job(output, *as_overrides(settings), name=self.algorithm),
            *arguments,
            env=os.environ | {"EBB_DATA_CACHE": str(self.cache), "OMP_NUM_THREADS": "1"},
            **options,
        ).stderr
        files = (output / "policy/model.safetensors", output / "samples.jsonl")
        return log, [file.read_bytes() for file in files if file.exists()]

    def entries(self):
        return list(self.cache.glob("*.examples*"))


def warnings_of(log):
    return [line.split(" warning ")[1] for line in log.splitlines() if " warning " in line]


@pytest.mark.parametrize("algorithm", KINDS)
def test_one_core_all_cores_and_the_cache_train_alike(tmp_path, algorithm):
    work = Workspace(tmp_path, algorithm)
    one_core = ("taskset", "-c", min(os.sched_getaffinity(0)), BINARY)
    plain_log, plain = work.train({"data.cache": False}, program=one_core)
    assert not work.cache.exists()
    assert f"of {RECORDS} " in warnings_of(plain_log)[0]
    for cached in (False, True):
        log, written = work.train()
        assert (FROM_CACHE in log) == cached
        assert written == plain
        assert warnings_of(log) == warnings_of(plain_log)


def test_whatever_changes_the_tokens_renews_the_cache(tmp_path):
    work = Workspace(tmp_path)
    chat = {"data.as_chat": True, "data.max_tokens": 90}
    results = [work.train(chat)[1]]

    def check_renewed(job):
        log, written = work.train(job)
        assert FROM_CACHE not in log
        assert written not in results
        results.append(written)

    before = work.data.stat()
    work.data.write_text(work.data.read_text().replace("b", "q"))
    os.utime(work.data, ns=(before.st_atime_ns, before.st_mtime_ns))
    check_renewed(chat)
    template = work.model / "chat_template.jinja"
    template.write_text(template.read_text().replace(":", ">"))
    check_renewed(chat)
    assert len(work.entries()) == 1
    check_renewed(chat | {"data.system_prompt": "Hi"})


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"\1" + data[1:]])
def test_a_damaged_entry_is_replaced(tmp_path, damage):
    work = Workspace(tmp_path)
    _, sound = work.train()
    (entry,) = work.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    log, written = work.train()
    assert "is damaged, so the data is tokenized again" in log
    assert written == sound


def test_a_cache_that_cannot_be_written_is_warned_of(tmp_path):
    work = Workspace(tmp_path)
    work.cache.write_text("a file")
    log, written = work.train()
    assert "the tokenized data is not cached" in log
    assert written == work.train({"data.cache": False})[1]


def test_two_ranks_share_one_entry(tmp_path):
    work = Workspace(tmp_path)
    _, written = work.train({}, "--nproc", 2)
    assert len(work.entries()) == 1
    assert written == work.train({"data.cache": False}, "--nproc", 2)[1]


def test_the_first_bad_record_is_the_one_that_is_named(tmp_path):
    work = Workspace(tmp_path)
    work.lines[1000] = '{"prompt": 5, "completion": []}\n'
    work.lines[1002] = "{not json\n"
    work.data.write_text("".join(work.lines))
    assert "data.jsonl:1001: " in work.train(status=2)[0]
