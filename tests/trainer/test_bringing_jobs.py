"""The peers' data files and rewards, as they are, and `ebb eval`."""

import json
import math
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from ebb_binary import ROOT, SHARED, TINY_JOB, answers, column, json_lines, run, tiny_job
from random_models import save_random_model
from transformers import AutoTokenizer

GSM8K = SHARED / "data/gsm8k"
SMALL = ("train.steps=1", "rollout.prompts_per_step=2", "data.shuffle=false")
needs_gsm8k = pytest.mark.skipif(not GSM8K.exists(), reason=f"no {GSM8K}")


@needs_gsm8k
@pytest.mark.parametrize(
    ("file", "prompt", "label"),
    [("test.verl.parquet", "user: Janet", "18"), ("train.jsonl", "Natalia sold", "#### 72")],
)
def test_gsm8k_drives_a_job_as_it_is(tmp_path, file, prompt, label):
    settings = (f"data.train={GSM8K / file}", "rewards=[{rule: gsm8k}]")
    run(*tiny_job(tmp_path, *SMALL, *settings, name="grpo"))
    assert column(tmp_path, "prompt", "samples.jsonl")[0].startswith(prompt)
    assert column(tmp_path, "label", "samples.jsonl")[0].endswith(label)


def test_the_verl_example_runs(tmp_path):
    job = ROOT / "examples/verl_reward/job.yaml"
    python = f"rewards.0.interpreter={sys.executable}"
    run("train", job, f"output_dir={tmp_path}", "device=cpu", "train.steps=2", python, "--nproc", 2)
    assert column(tmp_path, "reward/sums") == column(tmp_path, "reward/mean")
    assert len(set(column(tmp_path, "reward", "samples.jsonl"))) > 1


@contextmanager
def reward_server(rewards_for):
    """`rewards_for` gets the request and its number, and may wait for the end of the test."""
    requests = []
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            rewards = rewards_for(requests[-1], len(requests), ended)
            if not ended.is_set():
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"rewards": rewards}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/get_reward", requests
        finally:
            ended.set()
            server.shutdown()


def train_against(url, folder, retries, status):
    reward = f"rewards=[{{url: '{url}', timeout_seconds: 1, retries: {retries}}}]"
    return run(*tiny_job(folder, *SMALL, reward, name="grpo"), status=status).stderr


def test_a_slow_or_miscounting_server_is_asked_again(tmp_path):
    def rewards_for(request, number, ended):
        if number == 1:
            ended.wait()
        return [len(each) for each in request["query"]][number == 2 :]

    with reward_server(rewards_for) as (url, requests):
        log = train_against(url, tmp_path, retries=2, status=0)
    assert sum("warning" in line and "rewards.0" in line for line in log.splitlines()) == 2
    assert requests[0]["prompts"] == column(tmp_path, "prompt", "samples.jsonl")
    assert column(tmp_path, "reward", "samples.jsonl") == list(map(len, requests[2]["query"]))


def test_a_server_that_stays_wrong_or_down_ends_the_run(tmp_path):
    with reward_server(lambda *_: [1.0]) as (url, _):
        assert "for 8 " in train_against(url, tmp_path / "wrong", retries=1, status=1)
    assert "connect" in train_against(url, tmp_path / "down", retries=0, status=1)
    assert column(tmp_path / "wrong", "step") == column(tmp_path / "down", "step") == []


@pytest.mark.parametrize("architecture", ["bert", "roberta", "llama"])
def test_a_reward_model_with_another_tokenizer_reads_text(tmp_path, architecture):
    model = save_random_model(tmp_path / "judge", architecture, labels=1)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "judge")
    tokenizer.add_tokens(["tide"])
    tokenizer.save_pretrained(tmp_path / "judge")
    reward = f"rewards=[{{model: {tmp_path}/judge}}]"
    run(*tiny_job(tmp_path / "run", *SMALL, reward, "parallel.tensor=2"), "--nproc", 2)
    for line in json_lines((tmp_path / "run/samples.jsonl").read_text()):
        ids = tokenizer(line["prompt"] + line["response"]).input_ids
        if architecture == "llama":
            roles = {"user": "prompt", "assistant": "response"}
            messages = [{"role": role, "content": line[key]} for role, key in roles.items()]
            ids = tokenizer.apply_chat_template(messages).input_ids
        truth = model(torch.tensor([ids])).logits.item()
        assert line["reward"] == pytest.approx(truth, abs=1e-4)


def test_eval_scores_what_generate_gives(tmp_path):
    save_random_model(tmp_path / "model", "llama")
    prompts = [{"text": text} for text in ("ab", "cde", "f", "gh")]
    lines = answers("generate", tmp_path / "model", prompts, "--max-new-tokens", 1)
    labels = [lines[0]["text"], "wrong", "wrong", "wrong"]
    data = tmp_path / "data.json"
    data.write_text(
        json.dumps(
            [each | {"label": [label, "x"]} for each, label in zip(prompts, labels, strict=True)]
        )
    )
    settings = (f"data.validation={data}", "rewards=[{rule: exact}]", "rollout.max_new_tokens=1")
    result = run("eval", TINY_JOB, *settings, "device=cpu", "--model", tmp_path / "model")
    figures = json.loads(result.stdout)
    assert (figures["examples"], figures["reward/mean"], figures["pass@1"]) == (4, 0.25, 0.25)


def test_eval_of_a_run_repeats_its_last_validation(tmp_path):
    settings = (
        f"data.validation={TINY_JOB.parent}/prompts.jsonl",
        "rewards=[{rule: pattern, pattern: '[a-e]'}]",
        "validation={samples_per_prompt: 6, max_examples: 1}",
    )
    run(*tiny_job(tmp_path, *settings, name="grpo"))
    figures = json.loads(run("eval", tmp_path, "--nproc", 2).stdout)
    last = json_lines((tmp_path / "metrics.jsonl").read_text())[-1]
    passed = round(6 * figures["reward/mean"])
    assert 0 < passed < 6
    for k in (1, 2, 4, 6):
        truth = 1 - math.comb(6 - passed, k) / math.comb(6, k)
        assert figures[f"pass@{k}"] == last[f"val/pass@{k}"] == pytest.approx(truth)
