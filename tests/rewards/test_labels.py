"""What rules and programs get of a record's label and of a response's special tokens."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from echo_model import save_echo_model, score_prompts, write_jsonl

BOX = r"\boxed{12}"
PROSE = "There are three boxes of four pens each, which makes twelve pens."


def program(expression):
    loop = "import json, sys\nfor s in map(json.loads, sys.stdin):"
    return {"command": [sys.executable, "-c", f"{loop} print(float({expression}), flush=True)"]}


def rewards_of(samples):
    return [sample["reward"] for sample in samples]


@pytest.mark.parametrize(
    ("rule", "frame"),
    [("gsm8k", "#### @"), ("boxed", r"\boxed{@}"), ("math", "Answer: @"), ("exact", "@")],
)
def test_a_table_gives_one_score_in_every_format(tmp_path, rule, frame):
    responses = [frame.replace("@", text) for text in ("72", "72.0", "0.1", "73")]
    labels = [72.0, 72.0, 0.1, 72.0]
    save_echo_model(tmp_path / "model", responses)
    rows = list(zip(responses, labels, strict=True))
    (tmp_path / "a.csv").write_text("prompt,answer\n" + "".join(f"{p},{a}\n" for p, a in rows))
    write_jsonl(tmp_path / "a.jsonl", [{"prompt": p, "answer": a} for p, a in rows])
    for kind in (pa.float32(), pa.float64()):
        table = pa.table({"prompt": responses, "answer": pa.array(labels, kind)})
        pq.write_table(table, tmp_path / f"a.{kind}.parquet")
    samples, _ = score_prompts(tmp_path, [tmp_path / "a.*"], [{"rule": rule}], 16)
    assert rewards_of(samples) == [1, 1, 1, 0] * 4


@pytest.mark.parametrize("reward", [{"rule": "boxed"}, program("s['label'] in ('12', ['12'])")])
def test_the_short_answer_is_the_label_beside_a_worked_solution(tmp_path, reward):
    save_echo_model(tmp_path / "model", [BOX])
    columns = [
        {"solution": PROSE, "answer": "12"},
        {"solution": [PROSE], "final_answer": ["12"]},
        {"answer": PROSE, "final_answer": "12"},
    ]
    for index, record in enumerate(columns):
        table = pa.Table.from_pylist([{"problem": BOX} | record])
        pq.write_table(table, tmp_path / f"{index}.parquet")
    samples, _ = score_prompts(tmp_path, [tmp_path / "*.parquet"], [reward], 3)
    assert rewards_of(samples) == [1, 1, 1]


def test_a_program_gets_later_labels_or_is_told_why_not(tmp_path):
    save_echo_model(tmp_path / "model", [BOX])
    late = write_jsonl(tmp_path / "late.jsonl", [{"prompt": BOX}, {"prompt": BOX, "answer": 5}])
    unclear = write_jsonl(tmp_path / "unclear.jsonl", [{"prompt": BOX, "answer": 1, "target": 2}])
    samples, log = score_prompts(tmp_path, [late, unclear], [program("s['label'] or -1")], 3)
    assert rewards_of(samples) == [-1, 5, -1]
    assert "set data.label_key to one of: answer, target" in log


def test_an_unusable_label_is_refused_by_file_and_line_or_dropped_with_a_count(tmp_path):
    save_echo_model(tmp_path / "model", [BOX])
    good = {"prompt": BOX, "answer": "12"}
    bad = [good | {"answer": label} for label in ("", None, PROSE, r"\boxed{12")]
    first = write_jsonl(tmp_path / "first.jsonl", [good])
    second = write_jsonl(tmp_path / "second.jsonl", [good, *bad])
    third = write_jsonl(tmp_path / "third.jsonl", [{"prompt": BOX}, good | {"answer": "13"}])
    files, rule = [first, second, third], [{"rule": "math"}]
    _, log = score_prompts(tmp_path, files, rule, 3, status=2)
    assert "second.jsonl:2" in log
    assert "data.bad_labels" in log
    for named in ((), ("data.label_key=answer",)):
        samples, log = score_prompts(tmp_path, files, rule, 3, "data.bad_labels=drop", *named)
        assert rewards_of(samples) == [1, 1, 0]
        assert "5 of 8 records" in log


@pytest.mark.parametrize(
    ("reward", "expected", "warns"),
    [
        ({"rule": "pattern", "pattern": r"^<\|end\|>$"}, [1, 0], False),
        ({"rule": "pattern", "pattern": "<eos>"}, [0, 1], False),
        ({"rule": "pattern", "pattern": "end", "special_tokens": "keep"}, [1, 0], False),
        ({"rule": "pattern", "pattern": "end"}, [0, 0], True),
        ({"rule": "pattern", "pattern": r"<\|end\|>", "special_tokens": "skip"}, [0, 0], True),
        ({"rule": "exact"}, [1, 0], False),
        (program("len(s['response'])"), [0, 0], True),
        (program("len(s['response'])") | {"special_tokens": "keep"}, [7, 0], False),
        (program("len(s['response'])") | {"special_tokens": "skip"}, [0, 0], False),
    ],
)
def test_special_tokens_reach_a_reward_or_are_warned_of(tmp_path, reward, expected, warns):
    save_echo_model(tmp_path / "model", ["<|end|>"], special=["<|end|>"])
    records = [{"prompt": prompt, "answer": "<|end|>"} for prompt in ("<|end|>", "<eos>")]
    data = write_jsonl(tmp_path / "data.jsonl", records)
    samples, log = score_prompts(tmp_path, [data], [reward], 2)
    assert rewards_of(samples) == expected
    assert ("special_tokens to keep" in log) == warns
