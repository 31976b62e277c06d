includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/lora-gpt-oss-20b
models:
  policy: {path: gpt-oss-20b, lora: {rank: 32}}
