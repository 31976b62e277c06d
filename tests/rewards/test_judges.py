"""A judge in a whole job."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ebb_binary import column, run, tiny_job


def test_a_judge_is_asked_for_many_samples_at_once_and_its_key_stays_secret(tmp_path):
    all_waiting = threading.Barrier(4, timeout=60)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            question, label, rubric, _ = request["messages"][0]["content"].split("|", 3)
            all_waiting.wait()
            message = {"content": f"Score: {len(question)}{label}{rubric}"}
            allowed = self.headers["Authorization"] == "Bearer right-secret"
            reply = (
                {"choices": [{"message": message}]} if allowed else self.headers["Authorization"]
            )
            self.send_response(200 if allowed else 401)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    data = tmp_path / "prompts.jsonl"
    data.write_text(
        '{"prompt": "a", "answer": "2", "rubric": 3}\n'
        '{"prompt": "abcd", "answer": "5", "rubric": 6}'
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        judge = {
            "judge": "big",
            "url": f"http://127.0.0.1:{server.server_port}/v1",
            "api_key": "${JUDGE_KEY}",
            "prompt_template": "{prompt}|{label}|{columns.rubric}|{response}",
            "retries": 0,
        }
        job = tiny_job(
            tmp_path / "run",
            f"rewards={json.dumps([judge])}",
            f"data={{train: {data}, as_chat: true, shuffle: false}}",
            "rollout={prompts_per_step: 2, samples_per_prompt: 2}",
            name="grpo",
        )
        variables = os.environ | {"no_proxy": "127.0.0.1"}
        log = run(*job, "train.steps=1", env=variables | {"JUDGE_KEY": "right-secret"}).stderr
        log += run(*job, env=variables | {"JUDGE_KEY": "wrong-secret"}, status=1).stderr
        server.shutdown()
    assert column(tmp_path / "run", "reward", "samples.jsonl") == [123, 123, 456, 456]
    assert """HTTP status 401: '"Bearer ${JUDGE_KEY}"'""" in log
    assert "-secret" not in log
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert not [file for file in files if b"-secret" in file.read_bytes()]
