"""What TensorBoard and a browser get from a run."""

import base64
import hashlib
import json
import re
import struct

import pytest
from ebb_binary import column, json_lines, run, tiny_job
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watching") / "first"
    run(*tiny_job(folder))
    return folder


def as_float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def test_tensorboard_reads_exactly_the_metrics(finished):
    expected = {}
    for line in json_lines((finished / "metrics.jsonl").read_text()):
        step = line.pop("step")
        for name, value in line.items():
            if value is not None:
                expected.setdefault(name, []).append((step, as_float32(value)))
    assert len(expected["reward/mean"]) == 3

    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert expected == {
        name: [(event.step, event.value) for event in events.Scalars(name)]
        for name in events.Tags()["scalars"]
    }


def test_a_report_compares_runs_and_allows_only_its_own_code(finished, tmp_path):
    run(*tiny_job(tmp_path / "second", "seed=7"))
    run("report", finished, "second", cwd=tmp_path)
    page = (tmp_path / "report.html").read_text()

    def content(tag):
        return re.search(f"<{tag}>(.*?)</", page, re.DOTALL)[1]

    first, second = json.loads(content('script type="application/json" id="runs"'))
    assert (first["name"], second["name"], second["settings"]["seed"]) == ("first", "second", "7")
    rewards = [value for _, value in first["metrics"]["curves"]["reward/mean"]["points"]]
    assert rewards == pytest.approx(column(finished, "reward/mean"), rel=1e-5)
    sample = first["samples"]["steps"][0]["samples"][0]
    assert sample["response"] == column(finished, "response", "samples.jsonl")[0]

    assert "default-src 'none'" in page
    for kind, tag in [("style", "style"), ("script", 'script type="module" blocking="render"')]:
        digest = base64.b64encode(hashlib.sha256(content(tag).encode()).digest()).decode()
        assert f"{kind}-src 'sha256-{digest}';" in page


def test_a_report_of_what_is_no_run_is_refused(tmp_path):
    output = tmp_path / "page.html"
    assert str(tmp_path) in run("report", tmp_path, "--output", output, status=2).stderr
    assert not output.exists()
