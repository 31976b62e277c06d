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
