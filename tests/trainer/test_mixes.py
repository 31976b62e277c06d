"""Sources of data with their own columns, rewards and environments."""

import json
import statistics

import pytest
from ebb_binary import TINY_MODEL, as_overrides, json_lines, run, tiny_job
from echo_model import write_jsonl
from episode_jobs import RAGGED, one_step, program
from running_jobs import prompts_file


def mix(*sources, **data):
    return as_overrides({"data": {"train": None, "sources": list(sources)} | data})


def prompts(folder, name, count=4):
    return str(prompts_file(folder / f"{name}.jsonl", *(f"{name} {i}" for i in range(count))))


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_source_has_its_share_its_columns_and_its_rewards(tmp_path, ranks):
    (tmp_path / "score.py").write_text(
        "def score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    return len(solution_str) + ground_truth\n"
    )
    code = str(write_jsonl(tmp_path / "code.jsonl", [{"task": "Write f.", "tests": 100}]))
    sources = [
        {
            "name": "chat",
            "weight": 3,
            "train": prompts(tmp_path, "chat"),
            "rewards": [{"model": str(TINY_MODEL), "init": "random"}],
        },
        {
            "name": "code",
            "train": code,
            "validation": code,
            "prompt_key": "task",
            "label_key": "tests",
            "rewards": [{"python": "score.py:score", "folder": str(tmp_path), "weight": 2}],
        },
        {"name": "held", "validation": prompts(tmp_path, "held"), "prompt_template": "{}!"},
    ]
    shared = "rewards=[{name: any, rule: pattern, pattern: '.*'}]"
    lines, metrics = one_step(
        tmp_path / "run",
        *mix(*sources, prompt_template="<{}>"),
        shared,
        "validation.max_examples=2",
        "--nproc",
        ranks,
    )
    for name, count, weight in (("chat", 3, 1), ("code", 1, 2)):
        own = [line for line in lines if line["source"] == name]
        assert len(own) == 3 * count == 3 * metrics[f"source/{name}/examples"]
        assert all(line["rewards"].keys() == {"any", name} for line in own)
        mean = statistics.mean(line["rewards"][name] for line in own)
        assert metrics[f"reward/{name}"] == pytest.approx(mean)
        assert metrics[f"source/{name}/reward"] == pytest.approx(weight * mean + 1)
    assert all(line["rewards"]["code"] == 100 + len(line["response"]) for line in own)
    validated = json_lines((tmp_path / "run/validation_samples.jsonl").read_text())
    assert [line["prompt"] for line in validated] == ["<Write f.>", "held 0!", "held 1!"]
    assert (metrics["val/source/held/reward"], metrics["val/source/held/pass@1"]) == (1, 1)
    assert metrics["val/source/code/reward"] == validated[0]["reward"] > 200
    assert "nothing to do" in run("train", tmp_path / "run/job.yaml").stderr


def test_a_source_has_its_own_environment(tmp_path):
    games = str(write_jsonl(tmp_path / "games.jsonl", [{"prompt": "Play.", "turns": 3}]))
    sources = [
        {
            "name": "game",
            "weight": 1,
            "train": games,
            "environment": json.loads(program("game.py", tmp_path)),
        },
        {
            "name": "chat",
            "train": prompts(tmp_path, "chat"),
            "rewards": [{"rule": "pattern", "pattern": ".*"}],
        },
    ]
    lines, metrics = one_step(tmp_path / "run", *mix(*sources, as_chat=True), RAGGED)
    turns = {
        (line["source"], sum(each["role"] == "assistant" for each in line["messages"]))
        for line in lines
    }
    assert turns == {("game", 3), ("chat", 1)}
    chats = [line for line in lines if line["source"] == "chat"]
    assert {line["finish_reason"] for line in chats} == {"stop", "length"}
    assert metrics["source/chat/reward"] == 1
    assert metrics["source/game/reward"] == pytest.approx(2 * metrics["reward/environment"])


def test_a_column_names_the_sources_of_one_file(tmp_path):
    rows = [
        {"prompt": "a", "data_source": name} for name in ("openai/gsm8k", "aime", "aime", "aime")
    ]
    data = write_jsonl(tmp_path / "data.jsonl", rows)
    _, metrics = one_step(
        tmp_path / "run",
        f"data={{train: {data}, validation: {data}}}",
        "rewards=[{rule: pattern, pattern: '.*'}]",
    )
    assert (metrics["source/aime/examples"], metrics["val/source/openai/gsm8k/examples"]) == (3, 1)


def test_mistakes_are_refused_by_their_keys(tmp_path):
    good = {"name": "a", "train": prompts(tmp_path, "a")}
    scored = good | {"name": "b", "rewards": [{"rule": "pattern", "pattern": "."}]}
    for overrides, message in [
        (mix(good, good), "data.sources.1.name: another source"),
        (mix(good | {"name": "a/b"}), "data.sources.0: expected a name"),
        (mix(good | {"weight": 0}), "no source has train and a weight"),
        (mix(good, train=good["train"]), "Move the files into a source"),
        (mix(good | {"train": str(tmp_path / "gone.jsonl")}), "data.sources.0.train: cannot read"),
        (mix(good | {"source_key": "origin"}), "data.sources.0.source_key"),
        ([*mix(scored, good), "rewards=null"], "data.sources.1.rewards: missing"),
    ]:
        assert message in run(*tiny_job(tmp_path / "run", *overrides), status=2).stderr
