includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/lora-30b-a3b
models:
  policy: {path: qwen3-30b-a3b, lora: {rank: 32}}
