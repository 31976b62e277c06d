includes: [base.yaml]
output_dir: ${OUT:runs/bench}/ppo-1.5b
algorithm: {name: ppo, kl_coef: 0.05}
models:
  policy: {path: qwen2.5-1.5b}
rewards:
  - {model: qwen2.5-1.5b, init: random, generated_tokenizer: true}
data: {random_prompt_tokens: 256}
rollout: {prompts_per_step: 128, max_new_tokens: 128}
