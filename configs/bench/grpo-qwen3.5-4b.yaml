includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-qwen3.5-4b
models:
  policy: {path: qwen3.5-4b}
