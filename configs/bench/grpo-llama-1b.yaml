includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-llama-1b
models:
  policy: {path: llama3.2-1b}
