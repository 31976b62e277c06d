includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-qwen3-4b-24gib
models:
  policy: {path: qwen3-4b}
rollout: {prompts_per_step: 2, max_new_tokens: 4096}
memory: {device_budget: 24GiB, host_budget: 60GiB}
