includes: [base.yaml]
output_dir: ${OUT:runs/bench}/grpo-0.5b
algorithm: {name: grpo, kl_coef: 0.001}
models:
  policy: {path: qwen2.5-0.5b}
rewards:
  - {rule: length}
data: {random_prompt_tokens: 128}
rollout: {prompts_per_step: 32, samples_per_prompt: 8, max_new_tokens: 512}
