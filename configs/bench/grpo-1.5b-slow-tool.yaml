# One call in eight takes a second.
includes: [grpo-1.5b-turns.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-slow-tool
environment: {command: [python3, ../../benchmarks/slow_programs.py, tool, "1"]}
