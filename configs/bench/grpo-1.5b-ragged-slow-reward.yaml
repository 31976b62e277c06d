includes: [grpo-1.5b-ragged.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-ragged-slow-reward
rewards:
  - {command: [python3, ../../benchmarks/slow_programs.py, reward, "0.08"], workers: 8}
