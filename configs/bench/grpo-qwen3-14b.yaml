includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-qwen3-14b
models:
  policy: {path: qwen3-14b, optimizer: {moments: int8}}
