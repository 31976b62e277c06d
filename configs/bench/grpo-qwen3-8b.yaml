includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-qwen3-8b
models:
  policy: {path: qwen3-8b}
