# The reward takes 80 ms a sample, on 8 workers.
includes: [grpo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-slow-reward
rewards:
  - {command: [python3, ../../benchmarks/slow_programs.py, reward, "0.08"], workers: 8}
