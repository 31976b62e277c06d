"""Servers on loopback for the tests of trackers, and readers of what the trackers recorded."""

import gzip
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def call(port, method, path, body=None):
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


@contextmanager
def mlflow_server(folder):
    """The port of a real MLflow server with an SQLite database."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    environment = os.environ | NO_TELEMETRY | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, process_group=0
        )
    try:
        while True:
            assert process.poll() is None, log.read_text()
            with suppress(OSError):
                call(port, "GET", "/health")
                break
            time.sleep(0.1)
        yield port
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.server.answer(self)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Proxy(Server):
    """Stands before an MLflow server. A test replaces `answer` to make that misbehave."""

    def __init__(self, port):
        self.port = port
        self.answer = self.forward
        super().__init__()

    def forward(self, request):
        return call(self.port, request.command, request.path, request.body)

    def hang(self, _request):
        self.closing.wait()
        return 504, b""


class WandbServer(Server):
    """As much of W&B's service as its real client needs for one run that is resumed."""

    def __init__(self):
        self.ids = set()
        self.history = []
        self.summary = "{}"
        self.exit_codes = []
        super().__init__()

    def answer(self, request):
        if request.command == "PUT":
            return 200, b""
        zipped = request.headers.get("Content-Encoding") == "gzip"
        body = json.loads(gzip.decompress(request.body) if zipped else request.body)
        if request.path == "/graphql":
            data = self.query(body["query"], body.get("variables"))
            return 200, json.dumps({"data": data}).encode()
        files = body.get("files", {})
        self.history += files.get("wandb-history.jsonl", {}).get("content", [])
        self.summary = files.get("wandb-summary.json", {}).get("content", [self.summary])[-1]
        if body.get("complete"):
            self.exit_codes.append(body["exitcode"])
        return 200, b"{}"

    def query(self, text, variables):
        project = {"name": "tides", "entity": {"name": "team"}}
        if "upsertBucket" in text:
            self.ids.add(variables.get("name") or variables["id"])
            (name,) = self.ids
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "project": project}}}
        if "RunResumeStatus" in text:
            run = {
                "name": variables["name"],
                "historyLineCount": len(self.history),
                "historyTail": json.dumps(self.history[-1:]),
                "summaryMetrics": self.summary,
                "eventsLineCount": 0,
                "logLineCount": 0,
                "eventsTail": "[]",
                "config": "{}",
                "wandbConfig": '{"t": {}}',
            }
            return {"model": project | {"bucket": run if variables["name"] in self.ids else None}}
        if "createRunFiles" in text:
            files = [{"name": name, "uploadUrl": f"{self.url}/up"} for name in variables["files"]]
            return {"createRunFiles": {"uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "team", "flags": "{}", "teams": {"edges": []}}}


def wandb_records(path):
    """The records of a .wandb file, which is a LevelDB log after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    block, header, offset, record = 32768, 7, 7, b""
    while offset + header <= len(data):
        _checksum, size, kind = struct.unpack_from("<IHB", data, offset)
        record += data[offset + header : offset + header + size]
        offset += header + size
        if -offset % block < header:
            offset += -offset % block
        if kind in (1, 4):  # A whole record, or its last piece.
            yield Record.FromString(record)
            record = b""
