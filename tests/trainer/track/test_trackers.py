"""What a real MLflow server and W&B's real client get from a run."""

import base64
import json
import os
import signal
import sys
import threading
from types import SimpleNamespace

import pytest
from ebb_binary import json_lines, run, tiny_job
from running_jobs import (
    checkpoints,
    program_reward,
    prompts_file,
    started,
    wait_for_line,
    wait_until,
)
from tracker_servers import (
    NO_TELEMETRY,
    Proxy,
    WandbServer,
    mlflow_server,
    wandb_records,
)

INTERPRETER = f"trackers.wandb.interpreter={sys.executable}"
OFFLINE_WANDB = (INTERPRETER, "trackers.wandb={mode: offline, project: tides}")


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    homes = {f"WANDB_{kind}_DIR": str(tmp_path / "home") for kind in ("CONFIG", "CACHE", "DATA")}
    # Only a test with a server of its own turns W&B's online mode on.
    quiet = {"WANDB_MODE": "offline", "WANDB_X_DISABLE_STATS": "1", "WANDB_X_DISABLE_META": "1"}
    for name, value in (NO_TELEMETRY | homes | quiet | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as number:
        yield number


class Experiment:
    """One test's experiment. Ebb reaches it through a proxy, and MLflow's client directly."""

    def __init__(self, proxy, name):
        from mlflow import MlflowClient

        self.proxy = proxy
        self.name = name
        self.client = MlflowClient(f"http://127.0.0.1:{proxy.port}")
        self.keys = f"trackers.mlflow={json.dumps({'url': proxy.url, 'experiment': name})}"

    def runs(self):
        found = self.client.get_experiment_by_name(self.name)
        return self.client.search_runs([found.experiment_id]) if found else []

    def run(self):
        (only,) = self.runs()
        return only

    def curve(self, key, of=None):
        history = self.client.get_metric_history((of or self.run()).info.run_id, key)
        return sorted((point.step, point.value) for point in history)

    def curves(self):
        only = self.run()
        return {key: self.curve(key, only) for key in only.data.metrics}

    def has_step(self, step):
        return any(step in dict(self.curve("reward/mean", each)) for each in self.runs())


@pytest.fixture
def mlflow(port, request):
    with Proxy(port) as proxy:
        yield Experiment(proxy, f"{request.node.name} & Gezeiten/ü?")


@pytest.fixture
def wandb(monkeypatch):
    with WandbServer() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        yield server


def lines_of(folder):
    return json_lines((folder / "metrics.jsonl").read_text())


def curves_of(lines, at_sign="@", step="step"):
    curves = {}
    for line in lines:
        for name, value in line.items():
            if name != step and value is not None and not name.startswith("_"):
                curves.setdefault(name.replace("@", at_sign), []).append((line[step], value))
    return curves


def offline_wandb(folder):
    (file,) = folder.glob("**/offline-run-*/*.wandb")
    records = list(wandb_records(file))

    def of_kind(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    rows = [values(row.item) | {"_step": row.step.num} for row in of_kind("history")]
    return SimpleNamespace(
        run=of_kind("run")[0],
        config=values(of_kind("run")[0].config.update),
        curves=curves_of(rows, step="_step"),
        exit_codes=[each.exit_code for each in of_kind("exit")],
    )


def job(tmp_path, *overrides):
    """A job whose step N has the prompt "prompt N", and whose reward a test can hold up."""
    prompts = [f"prompt {step}" for step in range(1, 9)]
    data = {
        "train": str(prompts_file(tmp_path / "train.jsonl", *prompts)),
        "validation": str(prompts_file(tmp_path / "held_out.jsonl", "held out")),
        "shuffle": False,
    }
    rollout = "rollout={prompts_per_step: 1, samples_per_prompt: 2, max_new_tokens: 4}"
    validation = "validation={every: 2, samples_per_prompt: 2, temperature: 1, pass_threshold: 1}"
    settings = (f"data={data}", rollout, validation, program_reward(tmp_path))
    return tiny_job(tmp_path / "run", *settings, *overrides, name="grpo")


def written_run(folder, lines, job_yaml="seed: 1\n"):
    folder.mkdir(exist_ok=True)
    (folder / "job.yaml").write_text(job_yaml)
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def warnings_in(log):
    return [line for line in log.splitlines() if "warning" in line and "trackers" in line]


def test_each_step_shows_once_after_a_kill_and_a_resume(tmp_path, mlflow):
    folder = tmp_path / "run"
    arguments = job(tmp_path, mlflow.keys, *OFFLINE_WANDB, "checkpoint.every=3", "seed=7")
    (tmp_path / "hang").write_text("*prompt?6*")
    with started([*arguments, "train.steps=6"]) as process:
        wait_until(process, lambda: mlflow.has_step(5) and "step-3" in checkpoints(folder))
        wait_for_line(process, "offline-run-")
        assert mlflow.run().info.status == "RUNNING"
    before = lines_of(folder)
    (tmp_path / "hang").unlink()
    log = run(*arguments, "train.steps=7").stderr
    after = lines_of(folder)
    assert "resuming after step 3" in log
    assert not warnings_in(log)
    assert before[3:5] != after[3:5]  # The repeated steps took other times.

    tracked = mlflow.run()
    assert (tracked.info.run_name, tracked.info.status) == ("run", "FINISHED")
    assert f"{mlflow.proxy.url}/#/experiments/{tracked.info.experiment_id}/runs/" in log
    assert mlflow.curves() == curves_of(before + after[5:], at_sign="_at_")
    assert [step for step, _ in mlflow.curve("val/pass_at_2")] == [2, 4, 6, 7]
    parameters = tracked.data.params
    assert (parameters["seed"], parameters["algorithm.name"]) == ("7", "grpo")
    assert parameters["rewards.0.command"] == '["sh","reward.sh"]'
    assert (parameters["train.steps"], tracked.data.tags["ebb.changed.train.steps"]) == ("6", "7")

    wandb = offline_wandb(folder)
    assert wandb.curves == curves_of(after)
    assert (wandb.run.project, wandb.run.display_name, wandb.exit_codes) == ("tides", "run", [0])
    assert (wandb.config["seed"], wandb.config["train"]["steps"]) == (7, 7)


def test_a_validation_that_a_signal_interrupted_joins_its_step(tmp_path, mlflow, wandb):
    arguments = job(tmp_path, mlflow.keys, INTERPRETER, "trackers.wandb.mode=online")
    (tmp_path / "hang").write_text("*held?out*")
    with started(arguments) as process:
        wait_for_line(process, f"{wandb.url}/team/tides/runs/")
        wait_until(process, lambda: (tmp_path / "hanging").exists() and mlflow.has_step(1))
        process.send_signal(signal.SIGTERM)
        log = process.communicate(timeout=300)[1]
    assert "val/seconds" not in lines_of(tmp_path / "run")[1]
    # A busy machine may need more than the short wait after a signal.
    if warnings_in(log):
        run("track", tmp_path / "run")
    assert (mlflow.run().info.status, wandb.exit_codes[-1]) == ("KILLED", 255)

    (tmp_path / "hang").unlink()
    assert "wandb: " not in run(*arguments).stderr.replace("trackers.wandb: ", "")
    run("track", tmp_path / "run")
    lines = lines_of(tmp_path / "run")
    assert "val/seconds" in lines[1]
    assert mlflow.curves() == curves_of(lines, at_sign="_at_")
    assert curves_of(map(json.loads, wandb.history), step="_step") == curves_of(lines)
    assert (mlflow.run().info.status, wandb.exit_codes[-1]) == ("FINISHED", 0)


def test_a_server_that_returns_catches_up_after_one_warning(tmp_path, mlflow):
    refused = []
    mlflow.proxy.answer = lambda request: refused.append(request) or (503, b"down")
    (tmp_path / "hang").write_text("*prompt?3*")
    with started(job(tmp_path, mlflow.keys)) as process:
        wait_until(process, lambda: (tmp_path / "hanging").exists() and len(refused) >= 2)
        mlflow.proxy.answer = mlflow.proxy.forward
        wait_until(process, lambda: mlflow.has_step(2))
        process.kill()
        (warning,) = warnings_in(process.communicate()[1])
    assert "HTTP status 503: 'down'" in warning
    assert mlflow.curves() == curves_of(lines_of(tmp_path / "run"), at_sign="_at_")


def test_trackers_that_hang_hold_up_no_step_and_the_run_is_sent_afterwards(tmp_path, mlflow):
    folder = tmp_path / "run"
    mlflow.proxy.answer = mlflow.proxy.hang
    hanging_wandb = "trackers.wandb.interpreter=[sh, -c, 'sleep 6000']"
    log = run(*job(tmp_path, mlflow.keys, hanging_wandb)).stderr
    assert len(lines_of(folder)) == 3
    assert [f"ebb track {folder}" in line for line in warnings_in(log)] == [True, True]

    mlflow.proxy.answer = mlflow.proxy.forward
    for _ in range(2):
        link, offline_folder = run("track", folder, *OFFLINE_WANDB).stdout.splitlines()
        assert link.endswith(mlflow.run().info.run_id)
        assert os.path.isdir(offline_folder)
    assert mlflow.run().info.status == "FINISHED"
    assert mlflow.curves() == curves_of(lines_of(folder), at_sign="_at_")
    assert offline_wandb(folder).curves == curves_of(lines_of(folder))


@pytest.mark.parametrize("lost", [b'"start_time"', b'"metrics"'], ids=["creation", "batch"])
def test_a_request_whose_reply_was_lost_counts_once(tmp_path, mlflow, lost):
    def lose_reply(request):
        reply = mlflow.proxy.forward(request)
        return (504, b"") if lost in request.body else reply

    folder = written_run(tmp_path / "run", [{"step": 1, "time": 1.5}])
    mlflow.proxy.answer = lose_reply
    assert "HTTP status 504" in run("track", folder, mlflow.keys, status=1).stderr
    mlflow.proxy.answer = mlflow.proxy.forward
    run("track", folder, mlflow.keys)
    assert mlflow.curves() == {"time": [(1, 1.5)]}


def test_a_batch_that_arrives_after_its_sender_was_killed_counts_once(tmp_path, mlflow):
    delayed = []
    is_delayed = threading.Event()

    def delay_metrics(request):
        if b'"metrics"' not in request.body:
            return mlflow.proxy.forward(request)
        delayed.append(request)
        is_delayed.set()
        return mlflow.proxy.hang(request)

    folder = written_run(tmp_path / "run", [{"step": 1, "time": 1.5}])
    mlflow.proxy.answer = delay_metrics
    with started(["track", folder, mlflow.keys]) as process:
        wait_until(process, is_delayed.is_set)
    mlflow.proxy.answer = mlflow.proxy.forward
    written_run(folder, [{"step": 1, "time": 9.0}, {"step": 2, "time": 2.5}])
    run("track", folder, mlflow.keys)
    assert mlflow.proxy.forward(delayed[0])[0] == 200
    assert mlflow.curves() == {"time": [(1, 1.5), (2, 2.5)]}


def test_a_failure_sets_the_status(tmp_path, mlflow):
    (tmp_path / "fail").write_text("*prompt?2*")
    run(*job(tmp_path, mlflow.keys), status=1)
    assert mlflow.run().info.status == "FAILED"

    # Nothing catches a failure to write a file, so that ends the process without destructors.
    mlflow.client.set_terminated(mlflow.run().info.run_id, "KILLED")
    (tmp_path / "fail").unlink()
    (tmp_path / "run/profile.txt").mkdir()
    log = run(*job(tmp_path, mlflow.keys, "train.profile_step=3"), status=1).stderr
    assert "profile.txt" in log
    assert mlflow.run().info.status == "FAILED" or warnings_in(log)
    run("track", tmp_path / "run")
    assert mlflow.run().info.status == "FAILED"
    assert [step for step, _ in mlflow.curve("reward/mean")] == [1, 2]


def test_names_values_and_sizes_are_fitted_to_mlflow(tmp_path, mlflow):
    odd = ["a(b)", "a[b]", "pass@1", "pass_at_1", "x//y", "/x", "x/", "../x", "x/./y", "", "🌊\n"]
    odd += ["é" * 300, "é" * 301, "reward/Größe 長さ: 1"]
    lines = [{"step": 0, **{name: index for index, name in enumerate(odd)}}]
    lines += [
        {"step": step, "none": None, "some": None if step % 2 else step}
        | {f"wide/{index}": step / 8 for index in range(6)}
        for step in range(41, 261)
    ]
    settings = {f"key {index}?": "é\x01" * 2100 for index in range(30)}
    settings |= {f"short{index}": "007" for index in range(120)}
    folder = written_run(tmp_path / "run", lines, f"kwargs: {json.dumps(settings)}\n")
    changes = {"models.policy.optimizer.lr": {"from": "1.0e-06", "to": "5.0e-07"}}
    (folder / "parent.json").write_text(json.dumps({"run": None, "step": 40, "changes": changes}))
    # An editor has saved the file, and the run was killed in the middle of a line.
    text = (folder / "metrics.jsonl").read_text() + '\nnot JSON\n{"step": 261, "so'
    (folder / "metrics.jsonl").write_text(text, encoding="utf-8-sig", newline="\r\n")

    log = run("track", folder, mlflow.keys, "trackers.mlflow.run_name=Ebbe & Flut").stderr
    assert log.count("warning") == 1
    assert "metrics.jsonl:223 " in log
    tracked, curves = mlflow.run(), mlflow.curves()
    assert (tracked.info.run_name, tracked.info.status) == ("Ebbe & Flut", "KILLED")
    expected = curves_of(lines[1:])
    assert {name: curves.pop(name) for name in expected} == expected
    assert sorted(curves.values()) == [[(0, index)] for index in range(len(odd))]
    assert odd[-1] in curves
    parameters = tracked.data.params
    assert len([key for key in parameters if key.startswith("kwargs.")]) == len(settings)
    assert sum(value.endswith("é\x01...") for value in parameters.values()) == 30
    assert (parameters["kwargs.short0"], parameters["parent.step"]) == ("007", "40")
    assert parameters["parent.changes.models.policy.optimizer.lr.to"] == "5.0e-07"


def test_steps_that_are_repeated_with_another_learning_rate_get_a_new_run(tmp_path, mlflow):
    for rate, loss in [(0.1, 99), (0.001, 2)]:
        lines = [{"step": 1, "loss": 3}, {"step": 2, "loss": loss}]
        settings = f"models: {{policy: {{optimizer: {{lr: {rate}}}}}}}"
        run("track", written_run(tmp_path / "run", lines, settings), mlflow.keys)
    assert {
        each.data.params["models.policy.optimizer.lr"]: mlflow.curve("loss", each)
        for each in mlflow.runs()
    } == {"0.1": [(1, 3), (2, 99)], "0.001": [(1, 3), (2, 2)]}


@pytest.mark.parametrize("form", ["token", "password", "url"])
def test_credentials_reach_the_server_and_nothing_else(tmp_path, mlflow, monkeypatch, form):
    secret = "hush-hush-0123456789"
    basic = base64.b64encode(f"ada:{secret}".encode()).decode()
    url = mlflow.proxy.url.replace("//", f"//ada:{secret}@") if form == "url" else mlflow.proxy.url
    variables = {
        "token": {"MLFLOW_TRACKING_TOKEN": secret},
        "password": {"MLFLOW_TRACKING_USERNAME": "ada", "MLFLOW_TRACKING_PASSWORD": secret},
        "url": {},
    }[form] | {"MLFLOW_TRACKING_URI": url + "/", "MLFLOW_EXPERIMENT_NAME": mlflow.name}
    expected = f"Bearer {secret}" if form == "token" else f"Basic {basic}"
    mlflow.proxy.answer = lambda request: (
        mlflow.proxy.forward(request)
        if request.headers["Authorization"] == expected
        else (401, b"")
    )
    folder = tmp_path / "run"
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        log = run(*tiny_job(folder, "trackers.mlflow={}", name="sft")).stderr
        mlflow.proxy.answer = lambda request: (401, f"{expected} is bad, as is {secret}".encode())
        log += run("track", folder, status=1).stderr
    assert "HTTP status 401" in log
    assert mlflow.run().info.status == "FINISHED"
    files = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    seen = files + (log + repr(mlflow.run().to_dictionary())).encode()
    assert secret.encode() not in seen
    assert basic.encode() not in seen
    # The run's job can be read without the variables, but it cannot be sent.
    run("plan", folder / "job.yaml")
    assert "MLFLOW_TRACKING_URI" in run("track", folder, status=2).stderr


def test_wandb_variables_apply_where_the_job_is_silent(tmp_path, monkeypatch):
    variables = {"PROJECT": "tides", "NAME": "ignored", "RUN_ID": "abc", "DIR": tmp_path / "other"}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    (tmp_path / "env").symlink_to(sys.prefix)
    lines = [{"step": 0, "val/pass@1": 0.5}, {"step": 41, "loss": 2, "none": None}]
    folder = written_run(tmp_path / "run", lines)
    keys = "trackers.wandb={run_name: spring, entity: team, interpreter: env/bin/python3}"
    run("track", folder, keys, cwd=tmp_path)
    wandb = offline_wandb(tmp_path / "other")
    assert (wandb.run.project, wandb.run.entity) == ("tides", "team")
    assert (wandb.run.display_name, wandb.run.run_id, wandb.exit_codes) == ("spring", "abc", [255])
    assert wandb.curves == curves_of(lines)


def test_an_upload_that_wandb_refuses_fails_ebb_track(tmp_path, wandb):
    accept = wandb.answer
    wandb.answer = lambda request: (403, b"") if "file_stream" in request.path else accept(request)
    folder = written_run(tmp_path / "run", [{"step": 1, "loss": 2}])
    log = run("track", folder, INTERPRETER, "trackers.wandb.mode=online", status=1).stderr
    assert "gave up uploading" in log


@pytest.mark.parametrize(
    ("interpreter", "cause"),
    [
        ([sys.executable, "-S"], "cannot import wandb"),
        (["no-such-python"], "cannot run 'no-such-python'"),
        (["false"], "false exited with status 1"),
    ],
)
def test_an_interpreter_without_wandb_fails_only_ebb_track(tmp_path, interpreter, cause):
    keys = f"trackers.wandb.interpreter={json.dumps(interpreter)}"
    log = run(*tiny_job(tmp_path, keys, name="sft")).stderr
    assert cause in warnings_in(log)[-1]
    assert "Traceback" not in log
    assert cause in run("track", tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("mlflow={}", "set url, as in http://localhost:5000, or MLFLOW_TRACKING_URI"),
        ("mlflow.url=127.0.0.1:1", "must start with http://"),
        ("mlflow.url=http://127.0.0.1:port", "bad url"),
        ("mlflow.url='http://127.0.0.1:1/#/experiments/1'", "leave out the part from"),
        ("mlflow.url=http://ada:hush-hush@127.0.0.1:1", "would be saved with the run"),
        ("mlflow.url=${NO_SUCH_URL}", "NO_SUCH_URL"),
        ("wandb.mode=dryrun", "expected one of online, offline, disabled"),
        ("wandb.project=team/tides", "A team goes in entity"),
        ("wandb.run_name=''", "run_name is empty"),
        ("wanbd={}", "did you mean trackers.wandb?"),
    ],
)
def test_a_wrong_section_is_refused(tmp_path, keys, message):
    log = run(*tiny_job(tmp_path / "run", f"trackers.{keys}"), status=2).stderr
    assert message in log
    assert "hush" not in log
    assert not (tmp_path / "run").exists()


def test_ebb_track_refuses_what_it_cannot_send(tmp_path):
    def refusal(*arguments):
        return run("track", *arguments, status=2).stderr

    folder = tmp_path / "run"
    assert "not the output_dir of a run" in refusal(folder, *OFFLINE_WANDB)
    (tmp_path / "hang").write_text("*prompt?2*")
    with started(job(tmp_path, "trackers.wandb.mode=disabled")) as process:
        wait_until(process, (tmp_path / "hanging").exists)
        assert "in use by a job that is running" in refusal(folder, *OFFLINE_WANDB)
    assert "has no tracker" in refusal(folder)
    assert "only keys under trackers" in refusal(folder, "seed=2")
    assert not (folder / "trackers").exists()
