"""What a resume compares, what it lets change, and what a run keeps secret."""

import hashlib
import json
import os
import shutil
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ebb_binary import column, run, tiny_job

SCRIPT = """import json, sys
for line in sys.stdin:
    sample = json.loads(line)
    print(len(sample["response"]) * sample["columns"]["bonus"], flush=True)
"""
JOB = """output_dir: run
device: cpu
algorithm: {name: grpo, kl_coef: 0.1}
models: {policy: {path: policy, optimizer: {lr: 1e-2}}}
rewards: [{model: judge}, {command: [python3, score.py]}]
data: {train: prompts.jsonl, as_chat: true, system_prompt: 'Square: ${x^2}$ or $${x}$'}
rollout: {prompts_per_step: 2, samples_per_prompt: 2, max_new_tokens: 4}
train: {steps: 1}
"""
PROMPTS = '{"prompt": "ab", "bonus": 1}\n{"prompt": "cd", "bonus": 2}\n'


def train(folder, *overrides, status=0, env=None):
    variables = os.environ | {"no_proxy": "127.0.0.1"} | (env or {})
    return run("train", "mine.yaml", *overrides, status=status, cwd=folder, env=variables).stderr


def replace_in(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def fine_tune(model):
    """Changes one weight's last bit, and keeps the file's header, size and time."""
    file = model / "model.safetensors"
    before = file.stat()
    contents = bytearray(file.read_bytes())
    contents[-4000] ^= 1
    file.write_bytes(contents)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(scope="module")
def first_step(tmp_path_factory):
    """A project whose run has taken one step, and the weights after two unbroken steps."""
    root = tmp_path_factory.mktemp("first")
    project = root / "project"
    for name, algorithm in (("policy", "sft"), ("judge", "reward_model")):
        run(*tiny_job(root / name, "train.steps=0", name=algorithm))
        shutil.copytree(root / name / "policy", project / name)
    for name, text in (("score.py", SCRIPT), ("mine.yaml", JOB), ("prompts.jsonl", PROMPTS)):
        (project / name).write_text(text)
    train(project)
    train(project, "train.steps=2", f"output_dir={root}/unbroken")
    return project.rename(root / "moved"), (root / "unbroken/policy/model.safetensors").read_bytes()


@pytest.fixture
def project(first_step, tmp_path):
    return shutil.copytree(first_step[0], tmp_path / "project")


def test_a_moved_project_resumes_with_another_python(project, first_step):
    assert "Square: ${x^2}$ or ${x}$" in column(project / "run", "prompt", "samples.jsonl")[0]
    assert "nothing to do" in train(project)
    assert "reward/mean" in json.loads(run("eval", project / "run").stdout)
    (project / "judge").rename(project / "renamed")
    python = f"rewards.1.command.0={sys.executable}"
    log = train(project, "train.steps=2", python, "rewards.0.model=renamed", "rewards.1.workers=2")
    assert "resuming after step 1" in log
    assert "changed" not in log
    assert (project / "run/policy/model.safetensors").read_bytes() == first_step[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda at: fine_tune(at / "policy"), ("models.policy.path", "reference", "its weights")),
        (lambda at: fine_tune(at / "judge"), ("rewards.0.model", "its weights")),
        (
            lambda at: replace_in(at / "policy/config.json", "{\n", '{"attention_dropout": 0.5,\n'),
            ("models.policy.path", "its config.json"),
        ),
        (
            lambda at: replace_in(at / "judge/chat_template.jinja", "{%", " {%"),
            ("rewards.0.model", "its chat_template.jinja"),
        ),
        (
            lambda at: replace_in(at / "judge/tokenizer.json", '"1.0"', '"1.0" '),
            ("rewards.0.model", "its tokenizer.json"),
        ),
        (
            lambda at: replace_in(at / "prompts.jsonl", "2}", "3}"),
            ("data.train", "'bonus' changed"),
        ),
    ],
)
def test_a_change_under_the_same_name_is_refused_by_name(project, change, words):
    change(project)
    log = train(project, "train.steps=2", status=2)
    assert all(word in log for word in words), log
    assert column(project / "run", "step") == [1]


def test_a_changed_reward_file_is_warned_of(project):
    replace_in(project / "score.py", "print(", "print(1 + ")
    log = train(project, "train.steps=2")
    assert "score.py has changed since the checkpoint" in log
    assert "resuming after step 1" in log


def test_only_weights_that_the_checkpoint_replaces_may_change(project):
    whole = ("algorithm.kl_coef=0", "output_dir=whole")
    lora = ("algorithm.kl_coef=0", "output_dir=lora", "models.policy.lora.rank=2")
    train(project, *whole)
    train(project, *lora)
    fine_tune(project / "policy")
    assert "its weights changed" in train(project, *lora, "train.steps=2", status=2)
    shutil.copytree(project / "policy", project / "another")
    another = ("models.policy.path=another", "train.steps=2")
    assert "its weights changed" in train(project, *whole, *another, status=2)
    assert "goes on with those of its checkpoint" in train(project, *whole, "train.steps=2")


@contextmanager
def serving(answer):
    """`answer(path, body)` gives a status, headers and a body. Yields the URL and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}")
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self.path, sent)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def test_secrets_reach_no_file_and_no_message(project):
    def answer(path, body):
        if path.endswith("revoked-secret"):
            return 403, {}, f"no access to {path}".encode()
        return 200, {}, json.dumps({"rewards": [1] * len(json.loads(body)["query"])}).encode()

    (project / "score.py").write_text(
        "import sys\nprint('started with', sys.argv, file=sys.stderr)\n"
        "assert 'crashing' not in sys.argv[1], sys.argv[1]\n" + SCRIPT
    )
    with serving(answer) as (url, requests):
        job = (
            "output_dir=private",
            f"rewards=[{{url: '{url}/${{KEY}}'}}]",
            "rewards.1.command=[python3, score.py, '--key=${KEY}']",
        )
        log = train(project, *job, env={"KEY": "first-secret"})
        log += train(project, *job, "train.steps=2", env={"KEY": "rotated-secret"})
        assert "resuming after step 1" in log
        assert set(requests) == {"POST /first-secret", "POST /rotated-secret"}
        log += train(project, *job, "train.steps=3", env={"KEY": "revoked-secret"}, status=1)
        log += train(project, *job, "train.steps=3", env={"KEY": "crashing-secret"}, status=2)
        log += train(project, *job, "rewards.1.command.3=x", env={"KEY": "last-secret"}, status=2)
    for text in ("no access to /${KEY}", "AssertionError: --key=${KEY}", "holds another job"):
        assert text in log
    assert "-secret" not in log
    folder = project / "private"
    run("report", folder, "-o", folder / "report.html")
    run("export", folder, folder / "exported")
    assert "KEY is not set" in run("eval", folder, status=2).stderr
    assert not [f for f in folder.rglob("*") if f.is_file() and b"-secret" in f.read_bytes()]


def test_escape_codes_in_columns_and_extras_are_shown_as_text(project):
    (project / "odd.jsonl").write_text(json.dumps({"\x1b[2Jname": "a"}))
    log = train(project, "data.train=odd.jsonl", "output_dir=odd", status=2)
    assert "[2Jname" in log
    reply = json.dumps({"reward": 1, "\x1b]0;title\x07\x9b": 1})
    (project / "score.py").write_text(
        f"import sys\nfor _ in sys.stdin: print({reply!r}, flush=True)"
    )
    log += train(project, "data.validation=prompts.jsonl", "output_dir=extras")
    assert r"\x1b]0;title\x07\x9b" in log
    log += run("eval", project / "extras").stdout
    assert not set(log) & set("\x1b\x07\x9b")


OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40


@contextmanager
def moving_hub(model, folder):
    """Serves `model` under any name. Yields the variables, the requests and the branches."""
    models = {OLD_COMMIT: model, NEW_COMMIT: shutil.copytree(model, folder / "new")}
    fine_tune(models[NEW_COMMIT])
    branches = {"main": OLD_COMMIT}

    def answer(path, _):
        *_, parent, name = path.split("/")
        if parent == "revision":
            commit = branches.get(name, name)
            files = [{"rfilename": file.name} for file in models[commit].iterdir()]
            return 200, {}, json.dumps({"sha": commit, "siblings": files}).encode()
        body = (models[parent] / name).read_bytes()
        return 200, {"ETag": hashlib.md5(body).hexdigest()}, body

    with serving(answer) as (url, requests):
        env = {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "no_proxy": "127.0.0.1"}
        yield env, requests, branches


def test_a_resume_keeps_the_hubs_commit_and_one_rank_asks_for_it(project, tmp_path):
    job = ("models.policy.path=owner/tiny", "output_dir=hub")
    with moving_hub(project / "policy", tmp_path) as (env, requests, branches):
        train(project, *job, "--nproc", 2, env=env)
        requests.remove(
            "GET /api/models/owner/tiny/revision/main"
        )  # This one looks for an adapter.
        assert len(requests) == len(set(requests))
        branches["main"] = NEW_COMMIT
        shutil.rmtree(tmp_path / "cache")
        assert "resuming after step 1" in train(project, *job, "train.steps=2", env=env)
        assert f"GET /api/models/owner/tiny/revision/{OLD_COMMIT}" in requests
        assert not [each for each in requests if NEW_COMMIT in each]
        moved = ("train.steps=3", "models.policy.revision=main")
        assert "its weights changed" in train(project, *job, *moved, status=2, env=env)


def test_a_run_is_evaluated_with_the_commit_of_its_reward_model(project, tmp_path):
    with moving_hub(project / "judge", tmp_path) as (env, requests, branches):
        train(project, "rewards.0.model=owner/judge", "output_dir=hub", env=env)
        branches["main"] = NEW_COMMIT
        for source in ("hub", "hub/checkpoints/step-1"):
            run("eval", project / source, env=os.environ | env)
        assert not [each for each in requests if NEW_COMMIT in each]
        run("eval", project / "hub", "rewards.0.revision=main", env=os.environ | env)
        assert [each for each in requests if NEW_COMMIT in each]


def test_an_adapter_names_the_commit_of_its_base(project, tmp_path):
    lora = ("models.policy.lora.rank=2", "models.critic.lora.rank=2", "algorithm.name=ppo")
    with moving_hub(project / "policy", tmp_path) as (env, _, _):
        train(project, "models.policy.path=owner/tiny", *lora, "output_dir=hub", env=env)
    for role in ("policy", "critic"):
        run("export", project / "hub", project / f"{role}-adapter", "--adapter", "--role", role)
    for name in ("hub/adapter", "policy-adapter", "critic-adapter"):
        config = json.loads((project / name / "adapter_config.json").read_text())
        assert config["base_model_name_or_path"] == "owner/tiny"
        assert config["revision"] == OLD_COMMIT
