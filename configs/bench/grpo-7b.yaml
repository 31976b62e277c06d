includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-7b
models:
  policy: {path: qwen2.5-7b}
