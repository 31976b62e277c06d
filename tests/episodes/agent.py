"""An agent program for the tests. Each record's `plan` says what it does, a word for each turn."""

import json
import os
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

printing = threading.Lock()
keys = {}


def post(line, path, body, key=None):
    url = line["base_url"].removesuffix("/v1") + path
    headers = {"Authorization": f"Bearer {key or line['api_key']}"}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as reply:
        return json.load(reply)


def status_of(line, body, key=None):
    try:
        post(line, "/v1/chat/completions", body, key)
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def play(line):
    messages = [{"role": "user", "content": line["record"]["prompt"]}]
    reward = 0
    for turn, word in enumerate(line["record"]["plan"].split(), 1):
        if word == "edit":
            messages[1]["content"] = "Something else."
        if word == "fail":
            raise ValueError("the agent has given up")
        if word == "crash" and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(3)
        if word == "probe":
            assert status_of(line, {"messages": messages, "n": 2}) == 400
            if line["episode"] >= 3:  # The first step, which had three episodes, is over.
                assert status_of(line, {"messages": messages}, keys[0]) == 401
        body = {"model": "any", "messages": messages, "return_token_ids": True}
        expected = post(line, "/tokenize", {"messages": messages})["tokens"]
        answer = post(line, "/v1/chat/completions", body)
        assert (
            answer["prompt_token_ids"]
            == expected
            == post(line, "/tokenize", {"messages": messages})["tokens"]
        )
        message = answer["choices"][0]["message"]
        reward += sum(message["content"].encode()) % 7 / 8
        messages += [
            message,
            {"role": "user", "content": f"Move {turn}: {len(message['content'])}"},
        ]
    return reward


def answer(line):
    try:
        fields = {"reward": play(line)}
    except Exception as error:
        fields = {"error": repr(error)}
    with printing:
        print(json.dumps({"episode": line["episode"]} | fields), flush=True)


for line in (json.loads(text) for text in sys.stdin if not text.isspace()):
    keys[line["episode"]] = line["api_key"]
    threading.Thread(target=answer, args=[line], daemon=True).start()
