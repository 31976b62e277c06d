includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-qwen3-0.6b
models:
  policy: {path: qwen3-0.6b}
