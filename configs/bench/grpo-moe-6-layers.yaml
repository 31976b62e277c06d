includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-moe-6-layers
models:
  policy: {path: qwen3-30b-a3b-6-layers}
