"""Runs `ebb serve`, and talks to it with the standard library alone."""

import http.client
import itertools
import json
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import torch
from ebb_binary import BINARY, TINY_MODEL
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

KEY = "key-of-the-tests"
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello."}]
PATIENCE = 120  # Only a test that fails waits this long.


class Server:
    def __init__(self, process, log, announcement):
        self.process = process
        self.log = log
        self.base_url = announcement["base_url"]
        self.model = announcement["model"]
        self.key = announcement.get("api_key", KEY)
        self.address = (urlsplit(self.base_url).hostname, urlsplit(self.base_url).port)

    def connect(self):
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        connection.connect()
        return connection

    def send(self, body, path=CHAT, method="POST", headers=None, connection=None):
        """Returns the connection, on which the response is still to be read."""
        connection = connection or self.connect()
        headers = {"Authorization": f"Bearer {self.key}"} if headers is None else headers
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        return connection

    def ask(self, body, *where, **options):
        with closing(self.send(body, *where, **options)) as connection:
            return read_json(connection.getresponse())

    def chat(self, **parameters):
        status, answer = self.ask({"messages": HELLO} | parameters)
        assert status == 200, answer
        return answer

    def ask_in_bytes(self, request):
        with socket.create_connection(self.address, PATIENCE) as connection:
            connection.sendall(request)
            response = http.client.HTTPResponse(connection)
            response.begin()
            return read_json(response)

    def wait(self):
        """Returns the exit status and the log."""
        status = self.process.wait(PATIENCE)
        self.log.seek(0)
        return status, self.log.read()


def read_json(response):
    return response.status, json.loads(response.read())


def events(response):
    return (line[6:].decode().rstrip("\n") for line in response if line.startswith(b"data: "))


@contextmanager
def serving(model, *options, device="cpu", key=KEY):
    command = [BINARY, "serve", "--model", model, "--port", 0, "--device", device, *options]
    command += ["--api-key", key] if key else []
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            announcement = process.stdout.readline()
            if not announcement:
                log.seek(0)
                raise AssertionError(log.read())
            yield Server(process, log, json.loads(announcement))
        finally:
            process.kill()


def save_scripted_model(folder, pieces, special=(), ends=True):
    """A model that answers every prompt with these distinct tokens, once or over and over.

    Its layer adds nothing, so its head maps each token to the next.
    """
    tokenizer = AutoTokenizer.from_pretrained(TINY_MODEL)
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.add_tokens([piece for piece in pieces if piece not in special])
    tokenizer.save_pretrained(folder)
    size = len(tokenizer)
    script = tokenizer.convert_tokens_to_ids(pieces) + [tokenizer.eos_token_id] * ends
    following = torch.full([size], script[0])
    for token, after in itertools.pairwise(script):
        following[token] = after
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=384,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        head_dim=16,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    model.model.layers[0].self_attn.o_proj.weight.zero_()
    model.model.layers[0].mlp.down_proj.weight.zero_()
    model.model.embed_tokens.weight.copy_(torch.eye(size, config.hidden_size))
    model.lm_head.weight.zero_()
    model.lm_head.weight[following, torch.arange(size)] = 10
    model.save_pretrained(folder)
    return folder
