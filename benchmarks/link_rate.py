"""Compares the copies in a run's timeline.json with what the link does, measured now."""

import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import torch

BYTES = 1 << 30
REPEATS = 4
LARGE_BYTES = 32 << 20


def link_rate(*directions: str) -> float:
    """GB/s of pinned copies, summed over directions that run at once."""
    copies = []
    for direction in directions:
        pair = (
            torch.empty(BYTES, dtype=torch.uint8, device="cuda"),
            torch.ones(BYTES, dtype=torch.uint8).pin_memory(),
        )
        copies.append((torch.cuda.Stream(), pair if direction == "in" else pair[::-1]))
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(REPEATS):
        for stream, (target, source) in copies:
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)
    torch.cuda.synchronize()
    return len(copies) * REPEATS * BYTES / (time.perf_counter() - start) / 1e9


def main() -> None:
    inbound, outbound, both = link_rate("in"), link_rate("out"), link_rate("in", "out")
    print(f"the link: {inbound:.1f} GB/s in, {outbound:.1f} out, {both:.1f} both")
    for path in sys.argv[1:]:
        rates = defaultdict(list)
        for span in json.loads(Path(path).read_text()):
            if span.get("args", {}).get("bytes", 0) >= LARGE_BYTES:
                rates[span["cat"]].append(span["args"]["GB/s"])
        print(
            path,
            ", ".join(f"{track} {statistics.median(each):.1f}" for track, each in rates.items()),
        )


if __name__ == "__main__":
    main()
