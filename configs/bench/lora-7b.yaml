includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/lora-7b
models:
  policy: {path: qwen2.5-7b, lora: {rank: 32}}
memory: {device_budget: 24GiB}
