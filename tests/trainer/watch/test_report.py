"""What a reader sees of `ebb report` in a browser, and how the command follows runs."""

import contextlib
import json
import re
import signal
import subprocess

import pytest
from browser import CHROMIUM, Browser, eventually
from ebb_binary import BINARY, ROOT, run, tiny_job


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("no Chromium")
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as opened:
        yield opened


@pytest.fixture
def browser(chromium):
    chromium.errors.clear()
    yield chromium
    assert not chromium.errors


def show(browser, page, *places):
    run("report", *places, "-o", page)
    browser.open(page, "figure svg")


def titles(browser, section="main"):
    return browser.each(f"{section} figure:has(.plot) figcaption", "node.firstChild.textContent")


def rows(browser, section):
    return browser.each(f"{section} tr", "[...node.children].map((cell) => cell.textContent)")


def click(browser, key):
    assert len(browser.each(f'[data-key="{key}"]', "node.click()")) == 1


def select(browser, key, option):
    change = f"(node.value = {json.dumps(option)}, node.dispatchEvent(new Event('change')))"
    assert browser.each(f'select[data-key="{key}"]', change)


def append(file, *lines):
    with file.open("a") as opened:
        opened.writelines(json.dumps(line) + "\n" for line in lines)


def write_run(folder, lines, files=(), **job):
    folder.mkdir(parents=True)
    (folder / "job.yaml").write_text(json.dumps({"output_dir": str(folder), **job}))
    for name, value in dict(files).items():
        append(folder / name, *(value if isinstance(value, list) else [value]))
    append(folder / "metrics.jsonl", *lines)
    return folder


def losses(first, *values):
    return [{"step": step, "policy/loss": value} for step, value in enumerate(values, first)]


@contextlib.contextmanager
def following(page, *arguments):
    command = [BINARY, "report", "--follow", "--interval=0.1", "-o", page, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"{page}\n"
            yield process
        finally:
            process.kill()


def data_of(page, name):
    return json.loads(re.search(f'id="{name}">(.*?)</', page.read_text())[1])


def states(page):
    runs = data_of(page, "runs")
    return {each["name"]: (each["status"], each["metrics"]["last_step"]) for each in runs}


def test_results_of_zero_are_drawn_and_placeholders_are_not(browser, tmp_path):
    validation = f"data.validation={ROOT / 'configs/tiny/prompts.jsonl'}"
    job = tiny_job(tmp_path / "rl", "algorithm.kl_coef=0", validation, name="grpo")
    run(*job)
    show(browser, tmp_path / "rl.html", tmp_path / "rl")
    assert data_of(tmp_path / "rl.html", "runs")[0]["metrics"]["curves"]["val/pass@1"]["total"] == 0
    assert "val/pass@1" in titles(browser, "#curves")
    assert not {"kl", "kl/per_token", "kl/coef", "memory/moved_bytes"} & set(titles(browser))

    run(*tiny_job(tmp_path / "sft", name="sft"))
    show(browser, tmp_path / "sft.html", tmp_path / "sft")
    assert "policy/loss" in titles(browser)
    assert not {"reward/mean", "kl", "rollout/logprob_gap"} & set(titles(browser))

    line = {"step": 1, "reward/mean": 0, "kl": 0, "rollout/response_tokens": 5}
    folder = write_run(tmp_path / "unsolved", [line], algorithm={"kl_coef": 0.1})
    show(browser, tmp_path / "unsolved.html", folder)
    assert titles(browser) == ["reward/mean", "kl", "rollout/response_tokens"]


def test_a_sweep_has_its_settings_beside_its_results(browser, tmp_path):
    for name, rate, values in [("a", 1e-5, (4, 3, 2)), ("b", 1e-3, (4, 1, 5)), ("c", 2e-4, (9,))]:
        files = {".finished": 3} if len(values) == 3 else {}
        train = {"steps": None, "data_epochs": 2}
        write_run(tmp_path / "sweep" / name, losses(1, *values), files, lr=rate, train=train)
    show(browser, tmp_path / "page.html", tmp_path / "sweep")
    assert rows(browser, "#comparison") == [
        ["Run", "Steps", "policy/lossfinal", "policy/losslowest", "lr"],
        ["a", "3 (2 epochs)", "2", "2 at 3", "1e-05"],
        ["b", "3 (2 epochs)", "5", "1 at 2", "0.001"],
        ["c", "1 (2 epochs), unfinished", "9", "9 at 1", "0.0002"],
    ]
    assert browser.each(".winner") == ["2", "1 at 2"]
    for order in ("acb", "bca"):
        click(browser, "sort lr")
        assert browser.each("#comparison tbody th") == list(order)


def test_a_fork_continues_its_parent_until_that_is_gone(browser, tmp_path):
    base = write_run(tmp_path / "base", losses(1, 9, 8, 7, 100))
    changes = {"models.policy.optimizer.lr": {"from": "0.1", "to": "<b>5"}}
    fork = {"run": str(base), "checkpoint": f"{base}/step-3", "step": 3, "changes": changes}
    child = write_run(tmp_path / "child", losses(4, 6, 5), {"parent.json": fork})
    show(browser, tmp_path / "joined.html", child)
    change = "models.policy.optimizer.lr: 0.1 → <b>5"
    assert rows(browser, "#forks")[1] == ["child", "base after step 3", change]
    assert "lr <b>5" in browser.each("#curves text")

    def xs(selector):
        path = browser.each(f"#curves {selector}", "node.getAttribute('d')")[0]
        return [float(x) for x in re.findall(r"[ML]([\d.]+)", path)]

    inherited, own = xs(".inherited .line"), xs(".own .line")
    assert (len(inherited), len(own)) == (3, 3)
    assert inherited[-1] == own[0] == pytest.approx(xs(".fork path")[0], abs=1)

    base.rename(tmp_path / "elsewhere")
    show(browser, tmp_path / "alone.html", child)
    assert f"The parent is gone from {base}" in rows(browser, "#forks")[1][2]
    assert not browser.each(".inherited")


def test_sources_validation_samples_and_the_best_checkpoint_are_shown(browser, tmp_path):
    scores = {"val/source/maths/pass@1": 0.5, "val/source/code/pass@1": 0, "val/pass@1": 0.25}
    samples = [
        {"step": 0, "source": source, "prompt": "p", "response": f"in {source}", "reward": 0}
        for source in ("maths", "code")
    ]
    files = {
        "validation_samples.jsonl": samples,
        "samples.jsonl": [samples[0] | {"step": 1, "response": "trained"}],
        "best.json": {"step": 0, "metric": "val/pass@1", "value": 0.25},
    }
    folder = write_run(tmp_path / "run", [{"step": 0, **scores}, *losses(1, 2)], files)
    show(browser, tmp_path / "page.html", folder)
    assert titles(browser) == ["val/pass@1", "policy/loss", "val/pass@1 by source"]
    assert browser.each("#sources .key .run") == ["maths", "code"]
    assert len(browser.each("#sources .own")) == 2
    assert ["Best checkpoint", "step 0, with val/pass@1 0.25"] in rows(browser, "#summary")
    assert len(browser.each("circle.best")) == 1
    assert browser.each(".response .text") == ["trained", "trained", "in maths", "in code"]
    select(browser, "source", "code")
    assert browser.each(".response .text") == ["in code"]


def test_a_live_page_keeps_the_place_and_the_choices_of_its_reader(browser, tmp_path):
    sweep, page = tmp_path / "sweep", tmp_path / "page.html"
    lines = [{"step": 1, **{f"metric/{index}": 1 for index in range(30)}}]
    kept, _ = (write_run(sweep / name, lines) for name in "bc")
    chart = '[data-key="chart metric/12"]'
    with following(page, sweep) as process:
        browser.open(page, "#live input")
        # A page has a place in its history from when it starts to reload until it is drawn again.
        pause = "!history.state?.place && (node.click(), true)"
        eventually(lambda: browser.each('[data-key="live"]', pause) == [True])
        click(browser, "legend c")
        click(browser, "open All settings")
        browser.each(chart, "node.scrollIntoView({ block: 'center' })")
        top = browser.each(chart, "node.getBoundingClientRect().top")
        colour = browser.each("#legend [title=b]", "node.className")
        click(browser, "live")

        append(kept / "metrics.jsonl", {"step": 2, "metric/0": 3})
        write_run(sweep / "a", lines)
        eventually(lambda: states(page).keys() == {"a", "b", "c"})
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    eventually(lambda: browser.each("#live:empty") and browser.each("figure svg"))
    assert rows(browser, "#comparison")[2][:2] == ["b", "2, unfinished"]
    assert browser.each("#legend input", "node.checked") == [True, True, False]
    assert browser.each("#legend [title=b]", "node.className") == colour
    assert browser.each("#summary details", "node.open") == [True]
    assert browser.each(chart, "node.getBoundingClientRect().top") == pytest.approx(top, abs=1)


def test_following_waits_for_a_run_and_ends_with_it(tmp_path):
    folder, page = tmp_path / "run", tmp_path / "page.html"
    with following(page, folder) as process:
        assert data_of(page, "about")["problems"] == [f"{folder} holds no run yet"]
        job = tiny_job(folder, "train.steps=1000000", name="sft")
        with subprocess.Popen([BINARY, *job], stderr=subprocess.DEVNULL) as training:
            try:
                eventually(lambda: states(page).get("run", ("", 0))[1] > 0)
                assert states(page)["run"][0] == "running"
            finally:
                training.terminate()
        eventually(lambda: states(page)["run"][0] == "unfinished")
        assert "live" in data_of(page, "about")
        steps = states(page)["run"][1] + 2
        run(*job, f"train.steps={steps}")
        assert process.wait(60) == 0
    assert states(page) == {"run": ("finished", steps)}
    assert data_of(page, "about") == {"problems": []}


def test_following_a_folder_waits_for_its_next_run_and_outlasts_damage(tmp_path):
    sweep, page = tmp_path / "sweep", tmp_path / "page.html"
    write_run(sweep / "first", losses(1, 2), {".finished": 1})
    with following(page, sweep, "--wait=600"):
        second = write_run(sweep / "second", [{"no step": 1}])
        eventually(lambda: "metrics.jsonl:1" in str(data_of(page, "about")["problems"]))
        (second / "metrics.jsonl").write_text('{"step": 1}\n')
        eventually(lambda: states(page).get("second") == ("unfinished", 1))
    (second / ".diverged").touch()
    run("report", sweep, "--follow", "--wait=0", "-o", page)
    assert states(page) == {"first": ("finished", 1), "second": ("diverged", 1)}
    assert "requires --follow" in run("report", sweep, "--wait=0", status=2).stderr
