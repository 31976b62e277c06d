"""The environment and the reward of the workloads that wait for another program."""

import argparse
import json
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

ANSWER = "0" * 64  # A generated tokenizer gives each digit a token.


def lines() -> Iterator[Any]:
    return (json.loads(line) for line in sys.stdin if not line.isspace())


def reward(seconds: float) -> None:
    for sample in lines():
        time.sleep(seconds)
        print(len(sample["response"]), flush=True)


def tool(seconds: float) -> None:
    """One call in eight takes `seconds`. The episode and the turn decide which."""
    printing = threading.Lock()
    turns: Counter[int] = Counter()

    def send(answer: dict[str, Any]) -> None:
        with printing:
            print(json.dumps(answer), flush=True)

    for line in lines():
        episode = line["episode"]
        if line["type"] == "close":
            del turns[episode]
        elif line["type"] == "reset":
            send({"episode": episode})
        else:
            turns[episode] += 1
            answer = {"episode": episode, "messages": [{"role": "tool", "content": ANSWER}]}
            if seconds > 0 and random.Random(f"{episode} {turns[episode]}").randrange(8) == 0:
                threading.Timer(seconds, send, [answer]).start()
            else:
                send(answer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["reward", "tool"])
    parser.add_argument("seconds", type=float)
    options = parser.parse_args()
    {"reward": reward, "tool": tool}[options.kind](options.seconds)
