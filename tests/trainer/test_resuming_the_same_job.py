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
