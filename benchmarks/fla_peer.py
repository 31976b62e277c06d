"""Times Ebb's kernels for the gated delta rule beside those of the fla-core package.

Both sides get normalised queries and keys, and leave out the convolution and the output's norm.
Ebb's decode step is one kernel, so there its time includes those too. The backward pass is
not compared, because on Hopper fla refuses to run it with the Triton that torch 2.11 needs.
"""

import argparse
import functools
import itertools
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

KEY_HEADS, VALUE_HEADS, SIZE = 16, 32, 128


def microseconds(call: Callable[[], Any]) -> float:
    """The time that the call's kernels take, without the host's."""
    calls = 10
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
    return float(sum(event.device_time_total for event in profile.key_averages()) / calls)


def random_inputs(*tokens: int) -> list[torch.Tensor]:
    def heads(count: int) -> torch.Tensor:
        return torch.randn(*tokens, count, SIZE, device="cuda", dtype=torch.bfloat16)

    queries, keys = (torch.nn.functional.normalize(heads(KEY_HEADS), dim=-1) for _ in range(2))
    log_decay, beta = (torch.full((*tokens, VALUE_HEADS), x, device="cuda") for x in (-0.05, 0.5))
    return [queries, keys, heads(VALUE_HEADS), log_decay, beta]


def compare_packed(own: dict[str, Any]) -> None:
    sequences, length = own["sequences"], own["length"]
    inputs = random_inputs(1, sequences * length)
    starts = torch.arange(sequences + 1, device="cuda") * length
    peer = microseconds(lambda: chunk_gated_delta_rule(*inputs, cu_seqlens=starts))
    ebb = own["matrices"] + own["scan"]
    print(f"A forward pass of {sequences} x {length}: Ebb {ebb:.0f} us, fla {peer:.0f} us")


def compare_step(own: dict[str, Any]) -> None:
    """The calls take turns on several states, so that none is in the L2 cache."""
    rows = own["rows"]
    queries, keys, values, log_decay, beta = random_inputs(rows, 1)
    states = itertools.cycle(torch.randn(10, rows, VALUE_HEADS, SIZE, SIZE, device="cuda"))
    step = functools.partial(
        fused_recurrent_gated_delta_rule, queries, keys, values, g=log_decay, beta=beta
    )
    peer = microseconds(lambda: step(initial_state=next(states), output_final_state=True))
    print(f"A decode step of {rows} rows: Ebb {own['step']:.0f} us, fla {peer:.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[1] / "build/ebb_delta_net_benchmark"
    parser.add_argument("program", nargs="?", default=default)
    output = subprocess.run(
        [parser.parse_args().program], capture_output=True, check=True, text=True
    ).stdout
    print(output, end="")
    for own in map(json.loads, output.splitlines()[1:]):
        (compare_step if "rows" in own else compare_packed)(own)


if __name__ == "__main__":
    main()
