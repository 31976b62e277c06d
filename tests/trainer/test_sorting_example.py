"""The sorting example's data."""

import subprocess

from ebb_binary import ROOT, json_lines


def test_its_digits_come_from_minstd_rand_and_no_held_out_prompt_is_trained_on(tmp_path):
    subprocess.run([ROOT / "examples/sorting/make_data.sh", tmp_path], check=True)
    held_out = json_lines((tmp_path / "held_out.jsonl").read_text())
    first_values = [48271, 182605794, 1291394886, 1914720637, 2078669041, 407355683]
    digits = "".join(str(value * 10 // (2**31 - 1)) for value in first_values)
    assert held_out[0] == {"prompt": digits + ">", "label": "".join(sorted(digits))}
    trained = {row["prompt"] for row in json_lines((tmp_path / "prompts.jsonl").read_text())}
    assert len(trained) == 100_000
    assert trained.isdisjoint(row["prompt"] for row in held_out)
