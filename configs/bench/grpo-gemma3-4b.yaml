includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-gemma3-4b
models:
  policy: {path: gemma3-4b}
