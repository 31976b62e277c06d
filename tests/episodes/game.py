"""An environment program for the tests. It answers from a thread for each line, after a random
wait, and what it answers depends only on the episode. Files in its folder steer it."""

import json
import os
import random
import sys
import threading
import time
from pathlib import Path

printing = threading.Lock()
turns = {}
records = {}


def wait_for(file):
    while not Path(file).exists():
        time.sleep(0.01)


def reset(episode, record):
    turns[episode], records[episode] = 0, record
    if record.get("fails_at") == 0:
        return {"error": "no such level"}
    if "--own-prompts" in sys.argv:
        return {"messages": [{"role": "user", "content": f"Level {episode // 2}"}]}
    return {}


def step(episode, message):
    turns[episode] += 1
    turn, record = turns[episode], records[episode]
    if record.get("fails_at") == turn:
        return {"error": "the game has crashed"}
    if "waits_for" in record:
        wait_for(record["waits_for"])
    if Path("hang").exists() and episode == int(Path("hang").read_text()):
        Path("hanging").touch()
        wait_for("never")
    noise = os.urandom(2).hex() if Path("noisy").exists() else ""
    return {
        "messages": [{"role": "user", "content": f"{noise}Move {turn}: {len(message['content'])}"}],
        "reward": sum(message["content"].encode()) % 7 / 8,
        "done": turn >= record.get("turns", 1 + episode % 3),
    }


def answer(line):
    episode = line["episode"]
    if "--instant" not in sys.argv:
        time.sleep(random.random() / 50)
    if line["type"] == "reset":
        fields = reset(episode, line["record"])
    else:
        fields = step(episode, line["message"])
    with printing:
        print(json.dumps({"episode": episode} | fields), flush=True)


for line in (json.loads(text) for text in sys.stdin if not text.isspace()):
    if line["type"] == "close":
        del turns[line["episode"]], records[line["episode"]]
    elif "--instant" in sys.argv:
        answer(line)
    else:
        threading.Thread(target=answer, args=[line], daemon=True).start()
