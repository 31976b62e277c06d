"""Runs the jobs of docs/recipes.md as they stand, with tiny models under the models' names."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ebb_binary import ROOT, column, run
from echo_model import write_jsonl
from peft import LoraConfig, PeftModel, get_peft_model
from random_models import save_random_model
from transformers import AutoModelForCausalLM

POLICY = "Qwen/Qwen2.5-0.5B-Instruct"
SHORT = ["train.steps=2", "rollout.max_new_tokens=4"]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(
        r"```yaml\n# (\S+)\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S
    ):
        (tmp_path / name).write_text(text)
    save_random_model(tmp_path / POLICY, "qwen2")
    maths = [{"question": f"{n} + 1?", "answer": f"#### {n + 1}"} for n in range(24)]
    write_jsonl(tmp_path / "maths.jsonl", maths)
    write_jsonl(tmp_path / "maths-test.jsonl", maths[:2])
    return lambda name, *overrides, **options: run(
        "train", f"{name}.yaml", "device=cpu", *overrides, **options
    )


def test_lower_the_learning_rate_in_mid_run(tmp_path, train):
    train("grpo", *SHORT)
    train("slower", *SHORT, "train.steps=3")
    assert (tmp_path / "runs/grpo/best/manifest.json").exists()
    assert column(tmp_path / "runs/slower", "policy/lr") == [3e-7]
    run("report", "runs/slower")
    assert "models.policy.optimizer.lr" in (tmp_path / "report.html").read_text()


def test_go_on_from_an_adapter(tmp_path, train):
    def base():
        return AutoModelForCausalLM.from_pretrained(tmp_path / POLICY)

    get_peft_model(base(), LoraConfig(r=2, init_lora_weights=False)).save_pretrained("my-adapter")
    write_jsonl(
        tmp_path / "pairs.jsonl", [{"prompt": "Hi", "chosen": " there", "rejected": " no"}] * 32
    )
    train("more-lora")
    first, second = column(tmp_path / "runs/more-lora", "policy/loss")
    assert second < first
    assert PeftModel.from_pretrained(base(), "runs/more-lora/adapter").peft_config["default"].r == 2


def test_two_epochs_of_sft(tmp_path, train):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    write_jsonl(tmp_path / "conversations.jsonl", [{"messages": turns}] * 88)
    train("sft")
    rates = column(tmp_path / "runs/sft", "policy/lr")
    assert (len(rates), rates[:2]) == (11, [1e-5, 2e-5])
    train("grpo", *SHORT, "models.policy.path=runs/sft")


def test_maths_and_code(tmp_path, train):
    write_jsonl(tmp_path / "code.jsonl", [{"task": "Write f.", "tests": "assert f()"}])
    (tmp_path / "run_tests.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    return float(ground_truth == 'assert f()')\n"
    )
    train("mix", *SHORT)
    names = ("maths/examples", "code/examples", "maths/reward", "code/reward")
    assert [column(tmp_path / "runs/mix", f"source/{name}")[0] for name in names] == [12, 4, 0, 1]


def test_a_judge(tmp_path, train):
    class Judge(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"choices": [{"message": {"content": "Score: 7"}}]}).encode()
            )

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        train("judged", *SHORT, env=os.environ | {"JUDGE_URL": url, "no_proxy": "127.0.0.1"})
        server.shutdown()
    assert set(column(tmp_path / "runs/judged", "reward", "samples.jsonl")) == {7}


def test_distillation(tmp_path, train):
    save_random_model(tmp_path / "Qwen/Qwen2.5-7B-Instruct", "qwen2", seed=1)
    train("distill", *SHORT, "train.steps=12", "models.policy.optimizer.lr=3e-3")
    kl = column(tmp_path / "runs/distill", "kl")
    assert kl[-1] < 0.8 * kl[0]
    alike = [
        f"models.teacher.path={POLICY}",
        "rollout.temperature=0.3",
        "validation.max_examples=2",
    ]
    measured = run("eval", "distill.yaml", "device=cpu", *SHORT, *alike).stdout
    assert json.loads(measured)["kl"] == pytest.approx(0, abs=1e-4)
    assert (
        "models.teacher.path: missing" in train("distill", "models.teacher=null", status=2).stderr
    )


def test_a_swept_path_is_relative_to_the_job(tmp_path, train):
    job = (
        "includes: [grpo.yaml]\nsweep: [{key: data.train, values: [maths.jsonl, maths-test.jsonl]}]"
    )
    (tmp_path / "by-data.yaml").write_text(job)
    log = run("plan", tmp_path / "by-data.yaml", "device=cpu", *SHORT, cwd=tmp_path / POLICY).stderr
    assert "by-data/train=maths-test.jsonl" in log


def test_a_sweep_with_its_report(tmp_path, train):
    assert "lr=-1" in train("sweep", "sweep.0.values=[1, -1]", status=2).stderr
    assert "the sweep sets it" in train("sweep", "seed=5", status=2).stderr
    assert not (tmp_path / "runs").exists()
    train("sweep", *SHORT, "validation.at_start=false")
    report = (tmp_path / "runs/sweep/report.html").read_text()
    samples = set()
    for lr in ("1e-6", "3e-6"):
        for seed in (0, 1):
            folder = tmp_path / f"runs/sweep/lr={lr},seed={seed}"
            assert column(folder, "policy/lr") == [float(lr)] * 2
            assert folder.name in report
            samples.add((seed, column(folder, "prompt", "samples.jsonl")[0]))
    assert len({prompt for _, prompt in samples}) == len(samples) == 2
    assert train("sweep", *SHORT).stderr.count("nothing to do") == 4
