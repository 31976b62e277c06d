includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/lora-qwen3-14b-24gib
models:
  policy: {path: qwen3-14b, lora: {rank: 32}, weight_precision: fp8}
memory: {device_budget: 24GiB}
