"""`ebb serve` over plain HTTP. These tests need neither the openai package nor the hub."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import torch
from ebb_binary import answers, on_devices, run
from random_models import save_random_model
from serving import CHAT, HELLO, KEY, events, read_json, save_scripted_model, serving
from transformers import AutoTokenizer

TOOL = {"type": "function", "function": {"name": "add"}}
ENDLESS = ("--max-rows", 1, "--max-sequence-tokens", 1 << 22, "--cache-tokens", 1 << 22)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("random")


@pytest.fixture(scope="module")
def model(folder):
    return save_random_model(folder, "qwen3")


@pytest.fixture(scope="module")
def server(folder, model):
    with serving(folder) as running:
        yield running


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return save_scripted_model(tmp_path_factory.mktemp("endless"), ["tick ", "tock "], ends=False)


def question(number):
    return [{"role": "user", "content": f"What is {number} squared?"}]


@on_devices
def test_requests_with_different_settings_decode_together(folder, model, device):
    """Each gets the samples that `ebb generate` gives it alone, and transformers' logprobs."""
    rules = [
        {"temperature": 0},
        {"temperature": 1},
        {"temperature": 0.7, "top_k": 5},
        {"temperature": 1.5, "top_p": 0.6},
    ]
    common = {"n": 3, "seed": 7, "max_tokens": 40, "logprobs": True, "return_token_ids": True}
    bodies = [{"messages": question(i)} | common | rule for i, rule in enumerate(rules)]
    # This cache is too small for all the samples at their full length.
    with serving(folder, "--cache-tokens", 512, device=device) as server:
        connections = [server.send(body) for body in bodies]
        replies = [read_json(connection.getresponse())[1] for connection in connections]
        alone = server.ask(bodies[1])[1]
    assert [each["token_ids"] for each in alone["choices"]] == [
        each["token_ids"] for each in replies[1]["choices"]
    ]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for rule, body, reply in zip(rules, bodies, replies, strict=True):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in rule.items()]
        options += ["--seed=7", "--max-new-tokens=40", f"--device={device}"]
        expected = answers("generate", folder, [{"messages": body["messages"]}] * 3, *options)
        prompt = reply["prompt_token_ids"]
        for choice, line in zip(reply["choices"], expected, strict=True):
            ids = choice["token_ids"]
            assert ids == line["ids"]
            assert choice["message"]["content"] == tokenizer.decode(ids, skip_special_tokens=True)
            logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
            if rule["temperature"] > 0:  # Sampling leaves out the ids that have no token.
                logits = logits[:, : len(tokenizer)] / rule["temperature"]
            truth = logits.log_softmax(-1)
            assert [entry["logprob"] for entry in choice["logprobs"]["content"]] == pytest.approx(
                truth[range(len(ids)), ids].tolist(), abs=2e-3
            )


def test_512_clients_at_once_each_get_their_own_answer(folder, server):
    lines = [{"messages": question(number)} for number in range(512)]
    expected = answers("generate", folder, lines, "--max-new-tokens=3", "--device=cpu")
    settings = {"temperature": 0, "max_tokens": 3, "return_token_ids": True}
    tokenizer = AutoTokenizer.from_pretrained(folder)
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(server.send(line | settings))) for line in lines]
        for connection, line, truth in zip(connections, lines, expected, strict=True):
            status, reply = read_json(connection.getresponse())
            assert status == 200
            assert line["messages"][0]["content"] in tokenizer.decode(reply["prompt_token_ids"])
            assert reply["choices"][0]["token_ids"] == truth["ids"]


def test_requests_without_a_seed_differ(server):
    first, second = (server.chat(max_tokens=8, n=4)["choices"] for _ in range(2))
    assert first != second


def test_tokenize_gives_the_ids_of_transformers(folder, server):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    begun = [*HELLO, {"role": "assistant", "content": "Well"}]
    for messages, switches in [
        (HELLO, {"add_generation_prompt": True}),
        (begun, {"add_generation_prompt": False}),
        (begun, {"continue_final_message": True}),
    ]:
        ids = tokenizer.apply_chat_template(messages, **switches).input_ids
        reply = server.ask({"messages": messages} | switches, "/tokenize")
        assert reply == (200, {"count": len(ids), "max_model_len": 256, "tokens": ids})
    assert server.ask({"prompt": "Größe"}, "/tokenize")[1]["tokens"] == tokenizer.encode("Größe")


def test_what_cannot_be_honoured_is_refused_by_name(server):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    strict = {"type": "function", "function": {"name": "add", "strict": "yes"}}
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]
    for changes, name, words in [
        ({"temprature": 1}, "temprature", "not supported"),
        ({"frequency_penalty": 0.5}, "frequency_penalty", "only 0"),
        ({"top_logprobs": 5}, "top_logprobs", "only 0"),
        ({"response_format": {"type": "json_object"}}, "response_format", "only"),
        ({"stream_options": {"other": True}}, "stream_options.other", "not supported"),
        ({"temperature": -1}, "temperature", "from 0"),
        ({"temperature": "1"}, "temperature", "a number"),
        ({"n": 0}, "n", "from 1 to 128"),
        ({"seed": 2**63}, "seed", "an integer"),
        ({"stream": "yes"}, "stream", "true or false"),
        ({"stop": [""]}, "stop", "1 to 256 bytes"),
        ({"stop_token_ids": [9999]}, "stop_token_ids", "no token 9999"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens", "differs"),
        ({"max_tokens": 256}, "max_tokens", "maximum context length is 256"),
        ({"messages": [{"role": "user", "content": "? " * 300}]}, "messages", "context length"),
        ({"messages": []}, "messages", "at least one"),
        ({"messages": HELLO * 2049}, "messages", "2048"),
        ({"messages": [{"content": "Hello."}]}, "messages", "'role'"),
        ({"messages": [{"role": "narrator", "content": "Hello."}]}, "messages", "narrator"),
        ({"messages": image}, "messages", "only text"),
        ({"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}]}, "messages", "calls"),
        ({"continue_final_message": True}, "continue_final_message", "the assistant's"),
        ({"chat_template_kwargs": {"mood": 1}}, "chat_template_kwargs", "mood"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "chat_template_kwargs", "switch"),
        ({"tools": [TOOL]}, "tools", "Hermes"),
        ({"tools": [TOOL], "tool_choice": "none"}, "messages", "leaves out the tools"),
        ({"tools": [{"name": "add"}]}, "tools[0]", "expected"),
        ({"tools": [strict]}, "tools[0].function.strict", "true or false"),
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice", "auto"),
        ({"tools": [TOOL], "parallel_tool_calls": False}, "parallel_tool_calls", "only true"),
    ]:
        status, reply = server.ask({"messages": HELLO} | changes)
        assert (status, reply["error"]["param"]) == (400, name)
        assert words in reply["error"]["message"]
    server.chat(max_tokens=1, frequency_penalty=0.0, top_k=-1, logit_bias=None, user="me")


def test_malformed_requests_get_errors_and_cost_no_other(server):
    def post(rest):
        return f"POST {CHAT} HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\n".encode() + rest

    chunk = b"100000\r\n" + b" " * 0x100000 + b"\r\n"
    settings = {"messages": HELLO, "temperature": 0, "max_tokens": 200}
    with closing(server.send(settings)) as bystander, closing(server.connect()) as stalled:
        stalled.send(post(b"Content-Length: 100\r\n\r\n{"))
        for (status, reply), expected, words in [
            (server.ask(b'{"messages": '), 400, "bad JSON"),
            (server.ask(b'{"\xff": 1}'), 400, "bad JSON"),
            (server.ask(b"[" * 100_000), 400, "nested"),
            (server.ask(b"[]"), 400, "expected an object"),
            (server.ask(b" " * (5 << 20)), 413, "4.00 MiB"),
            (server.ask(settings | {"model": "other"}), 404, "no model"),
            (server.ask(settings, "/v1/completions"), 404, CHAT),
            (server.ask(None, CHAT, "GET"), 405, "POST"),
            (server.ask_in_bytes(b"\x16\x03\x01 hello\r\n\r\n"), 400, "not valid HTTP"),
            (server.ask_in_bytes(post(b"Content-Length: -1\r\n\r\n")), 400, "not valid HTTP"),
            (server.ask_in_bytes(post(b"Long: " + b"a" * 100_000)), 431, "16.00 KiB"),
            (server.ask_in_bytes(post(b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 5)), 413, ""),
        ]:
            assert (status, reply["error"]["type"]) == (expected, "invalid_request_error")
            assert words in reply["error"]["message"]
        _, reply = read_json(bystander.getresponse())
        # The same connection serves another request, after an error too.
        assert read_json(server.send(b"{", connection=bystander).getresponse())[0] == 400
        _, again = read_json(server.send(settings, connection=bystander).getresponse())
    assert reply["choices"] == again["choices"]


def test_every_path_needs_the_key(server):
    for path, method in [(CHAT, "POST"), ("/tokenize", "POST"), ("/v1/models", "GET")]:
        for value in [None, "Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY.upper()}", KEY]:
            headers = {"Authorization": value} if value else {}
            status, reply = server.ask({"messages": HELLO}, path, method, headers=headers)
            assert (status, reply["error"]["code"]) == (401, "invalid_api_key")


def test_without_options_it_makes_a_key_and_listens_on_loopback(endless):
    with serving(endless, key=None) as server:
        assert server.address[0] == "127.0.0.1"
        assert len(server.key) > 32
        assert server.ask({}, headers={"Authorization": "Bearer "})[0] == 401
        assert server.chat(max_tokens=2)["choices"][0]["message"]["content"] == "tick tock "


def test_slow_clients_and_too_many_clients_are_turned_away(endless):
    with serving(endless, "--client-timeout", 1) as server, ThreadPoolExecutor() as pool:
        start = f"POST {CHAT} HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\n".encode()
        requests = [start, start + b"Content-Length: 9\r\n\r\n{"]
        assert [status for status, _ in pool.map(server.ask_in_bytes, requests)] == [408, 408]
    with serving(endless, "--max-connections", 2) as server:
        with closing(server.connect()) as first, closing(server.connect()):
            status, reply = server.ask({"messages": HELLO})
            assert (status, reply["error"]["code"]) == (503, "too_many_connections")
            assert server.ask(None, "/v1/models", "GET", connection=first)[0] == 200
        assert any(server.ask(None, "/v1/models", "GET")[0] == 200 for _ in range(10_000))


def test_a_sequence_is_freed_by_a_stop_string_or_when_its_client_leaves(endless):
    """There is one row, and a response that is not ended holds it for millions of tokens."""
    with serving(endless, *ENDLESS) as server:
        assert server.chat(stop="ck to")["choices"][0]["message"]["content"] == "ti"
        streaming = server.send({"messages": HELLO, "stream": True})
        response = streaming.getresponse()
        next(events(response))
        waiting = server.send({"messages": HELLO})
        next(events(response))
        for each in (waiting, response, streaming):
            each.close()
        for _ in range(2):
            assert server.chat(max_tokens=1)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_server_and_tells_its_clients(endless, number):
    with serving(endless, *ENDLESS) as server, closing(server.connect()):
        stream = events(server.send({"messages": HELLO, "stream": True}).getresponse())
        next(stream)
        server.process.send_signal(number)
        assert json.loads(list(stream)[-1])["error"]["code"] == "shutting_down"
        status, log = server.wait()
    assert status == 0
    assert f"stopped by {number.name}" in log
    assert KEY not in log


def test_a_model_that_is_not_finite_fails_its_requests_and_the_server(tmp_path):
    model = save_random_model(tmp_path, "llama")
    model.model.norm.weight.data.fill_(torch.inf)
    model.save_pretrained(tmp_path)
    with serving(tmp_path) as server:
        assert server.ask({"messages": HELLO, "temperature": 0})[0] == 500
        status, log = server.wait()
    assert status == 1
    assert "not finite" in log


def test_bad_options_are_refused(folder, model, tmp_path):
    def refusal(model, *options):
        return run("serve", "--model", model, "--device=cpu", *options, status=2).stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal(folder, "--port", taken.getsockname()[1])
    assert "--api-key" in refusal(folder, "--port=0", "--api-key", "two words")
    assert "--cache-tokens" in refusal(folder, "--port=0", "--max-sequence-tokens=40000")
    save_random_model(tmp_path, "gpt2")
    assert "128 positions" in refusal(tmp_path, "--port=0", "--max-sequence-tokens=129")
    (tmp_path / "chat_template.jinja").unlink()
    assert "--chat-template" in refusal(tmp_path, "--port=0")
