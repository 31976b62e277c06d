includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b
models:
  policy: {path: qwen2.5-1.5b}
