# PPO on a tiny random EXAONE 4. It needs no download, and ends in seconds.
output_dir: ${OUT:runs/custom-family}
algorithm: {name: ppo, kl_coef: 0.001}
models:
  policy:
    path: model
    init: random
    generated_tokenizer: true
    optimizer: {lr: 1e-3}
rewards:
  - {rule: length, target: 10}
data: {random_prompt_tokens: 8}
rollout: {prompts_per_step: 8, samples_per_prompt: 2, max_new_tokens: 8}
train: {steps: 20}
