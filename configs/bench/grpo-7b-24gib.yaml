includes: [grpo-7b.yaml]
output_dir: ${OUT:runs/bench}/grpo-7b-24gib
models:
  policy: {optimizer: {moments: int8}}
memory: {device_budget: 24GiB}
