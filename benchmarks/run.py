"""Runs workloads of configs/bench, and prints each phase's time beside its floor.

A workload is a name, and may have overrides after commas: ppo-1.5b,memory.device_budget=24GiB
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from workload import CEILINGS, Workload, timed

ROOT = Path(__file__).resolve().parents[1]
BINARY = os.environ.get("EBB_BINARY", str(ROOT / "build/ebb"))
STANDARD = ["grpo-0.5b", "grpo-1.5b", "ppo-1.5b"]
PHASES = {
    "rollout": ["rollout"],
    "scoring": ["old_logprobs", "reference", "reward", "values"],
    "update": ["policy_update", "policy_step", "critic_update", "critic_step"],
}
GIB = 2**30


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(result.stderr[-2000:])
    return result.stdout


def train(job: list[str], folder: Path, steps: int) -> float:
    """Returns the seconds from the launch to the start of the first step."""
    launched = time.time()
    output_of(BINARY, "train", job[0], f"train.steps={steps}", *job[1:], f"output_dir={folder}")
    return (folder / "job.yaml").stat().st_mtime - launched


def steps_of(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def print_report(folder: Path, plan: dict[str, Any], card: str) -> float:
    """Returns the median of the timed steps."""
    steps = steps_of(folder)

    def median(*names: str) -> float:
        return float(
            statistics.median(sum(step.get(name, 0) for name in names) for step in timed(steps))
        )

    def most(name: str) -> float:
        return float(max(step[name] for step in steps))

    ceilings = next((each for name, each in CEILINGS.items() if name in card), None)
    workload = Workload.of_run(folder)
    each = [workload.floor(step, *(ceilings or CEILINGS["H100"])) for step in workload.lengths]
    floors = {name: statistics.median(step[name] for step in each) for name in PHASES}
    floors["step"] = sum(floors.values())
    for name, phases in (PHASES | {"step": ["step"]}).items():
        seconds = median(*(f"time/{phase}" for phase in phases))
        floor = f"{'' if ceilings else 'H100 '}floor {floors[name]:5.2f} s"
        print(f"  {name:8} {seconds:6.2f} s   {floor}   {seconds / floors[name]:.2f} x")
    print(
        f"  {median('peak_share'):.0%} of peak, {median('time/memory_wait'):.3f} s of waits,",
        f"logprob gap {most('rollout/logprob_gap'):.3g},",
        f"microbatches of {plan['microbatch_tokens']}, recompute {plan['recompute']}",
    )
    # With partial rollouts, long and short steps take turns, so a median would mislead.
    rates, times = (
        [step[key] for step in timed(steps)] for key in ("tokens_per_second", "time/step")
    )
    print(f"  {statistics.fmean(rates, times):.0f} tokens trained a second")
    if "episodes/turns" in steps[0]:
        print(
            f"  the longest wait of an episode is {median('time/episodes/longest_wait'):.2f} s,",
            f"and the engine idles for {median('time/episodes/engine_idle'):.2f} s",
        )
    expected = plan["expected_step_seconds"]
    print(
        f"  the plan expects {expected:.2f} s ({expected / median('time/step') - 1:+.0%}),",
        f"with waves of {plan['wave_microbatches']}, and streams {plan['streaming']}",
    )
    sizes = {
        "device": (most("memory/device_peak_bytes"), plan["device_peak_bytes"]),
        "activations": (
            most("memory/activation_peak_bytes"),
            max(each["device"]["activations"] for each in plan["phases"]),
        ),
        "host": (most("memory/host_bytes"), plan["host_bytes"]),
        "disk": (steps[-1].get("memory/disk_bytes", 0), plan["disk_bytes"]),
        "moved": (
            median("memory/moved_bytes"),
            sum(each["moved_bytes"] for each in plan["phases"]),
        ),
    }
    pairs = (f"{name} {got / GIB:.2f} ({due / GIB:.2f})" for name, (got, due) in sizes.items())
    print("  GiB (and planned):", ", ".join(pairs))
    return median("time/step")


def benchmark(workload: str, folder: Path, options: argparse.Namespace, card: str) -> None:
    """A workload's own train.steps takes the place of --steps."""
    name, *overrides = workload.split(",")
    file = ROOT / f"configs/bench/{name}.yaml"
    # A larger card gets an H100's memory, so that both run the same plan.
    limited = "H200" in card and "device_budget" not in file.read_text()
    job = [str(file), *(["memory.device_budget=78GiB"] if limited else []), *overrides]
    print(f"{workload} on {card}", flush=True)
    if options.profile:
        train([*job, "train.profile_step=2"], folder, steps=2)
        print((folder / "profile.txt").read_text())
        return
    plan = json.loads(output_of(BINARY, "plan", *job, "--json"))
    startup = train(job, folder, options.steps)
    seconds = print_report(folder, plan, card)
    print(f"  {startup:.1f} s from launch to the first step")
    if options.trl:
        peer = float(
            output_of(sys.executable, Path(__file__).with_name("trl_peer.py"), folder).split()[-1]
        )
        print(f"  TRL takes {peer:.2f} s a step: {peer / seconds:.1f} times as long")


def compare_with_vllm(runs: dict[str, Path]) -> None:
    """Starts vLLM once for each model, because that takes longer than the rollouts do."""
    by_model: dict[Path, list[str]] = defaultdict(list)
    for name, folder in runs.items():
        by_model[Workload.of_run(folder).model_folder].append(name)
    for names in by_model.values():
        script = Path(__file__).with_name("vllm_peer.py")
        output = output_of(sys.executable, script, *(runs[name] for name in names))
        medians = output.partition("Seconds:")[2].splitlines()[0]  # vLLM logs to standard output.
        for name, peer in zip(names, json.loads(medians), strict=True):
            own = statistics.median(step["time/rollout"] for step in timed(steps_of(runs[name])))
            times = f"{own:.2f} s in Ebb and {peer:.2f} s in vLLM"
            print(
                f"The rollout of {name} takes {times}: {peer / own:.2f} times as long", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=STANDARD)
    parser.add_argument("--steps", type=int, default=4, help="the first of several is a warm-up")
    parser.add_argument("--trl", action="store_true", help="also time TRL, which must be installed")
    parser.add_argument("--vllm", action="store_true", help="also time the rollouts in vLLM")
    parser.add_argument("--profile", action="store_true", help="print one step by kernel instead")
    parser.add_argument("--keep", type=Path, help="a folder for the runs' own files")
    options = parser.parse_args()
    card = output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()[0]
    runs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for index, workload in enumerate(options.workloads):
            folder = Path(options.keep or scratch) / str(index)
            try:
                benchmark(workload, folder, options, card)
                runs[workload] = folder
            except RuntimeError as error:
                print(f"  failed: {error}")
        if options.vllm:
            compare_with_vllm(runs)
    sys.exit(runs.keys() != set(options.workloads))


if __name__ == "__main__":
    main()
