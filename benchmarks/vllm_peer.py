"""Prints vLLM's seconds for the rollouts of finished runs of one model, as a JSON list.

vLLM gets prompts and responses of the same lengths, with random weights, compilation, CUDA graphs,
prefix caching and asynchronous scheduling. It returns neither text nor log-probabilities, which is
less work than Ebb does. It needs vllm 0.26.0, in an environment of its own.
"""

import json
import os
import random
import statistics
import sys
import time
from pathlib import Path

from workload import Workload

os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

from vllm import LLM, SamplingParams

WARM_UP_TOKENS = 64


def time_rollout(engine: LLM, workload: Workload, lengths: list[int]) -> float:
    group = workload.samples_per_prompt
    prompts, rules = [], []
    for first in range(0, len(lengths), group):
        prompt = {"prompt_token_ids": random.sample(range(50_000), workload.prompt_tokens)}
        own = lengths[first : first + group]
        # A request has one limit for all its samples.
        for samples, limit in [(group, own[0])] if len(set(own)) == 1 else [(1, n) for n in own]:
            prompts.append(prompt)
            rules.append(
                SamplingParams(n=samples, max_tokens=limit, ignore_eos=True, detokenize=False)
            )
    started = time.perf_counter()
    requests = engine.generate(prompts, rules, use_tqdm=False)
    seconds = time.perf_counter() - started
    if [len(each.token_ids) for request in requests for each in request.outputs] != lengths:
        raise RuntimeError("vLLM's responses do not have the workload's lengths")
    return seconds


def main() -> None:
    workloads = [Workload.of_run(Path(folder)) for folder in sys.argv[1:]]
    engine = LLM(
        str(workloads[0].model_folder),
        dtype="bfloat16",
        load_format="dummy",
        skip_tokenizer_init=True,
        max_num_seqs=max(each.prompts * each.samples_per_prompt for each in workloads),
        max_model_len=max(each.prompt_tokens + each.longest_response for each in workloads),
        enable_prefix_caching=True,
        async_scheduling=True,
    )
    medians = []
    for workload in workloads:
        time_rollout(engine, workload, [min(n, WARM_UP_TOKENS) for n in workload.lengths[0]])
        medians.append(
            statistics.median(time_rollout(engine, workload, step) for step in workload.lengths)
        )
    print("Seconds:", json.dumps(medians), flush=True)


if __name__ == "__main__":
    main()
