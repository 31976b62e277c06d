output_dir: .
device: cpu
algorithm: {kl_target: 0.1, kl_horizon: 8}
models:
  policy: {path: ../model, init: random, generated_tokenizer: true, optimizer: {lr: 1e-2, moments: int8}}
  critic: {optimizer: {moments: bf16}}
rewards: [{rule: pattern, pattern: "[a-z]"}]
data: {train: ../prompts.jsonl}
rollout: {prompts_per_step: 4, max_new_tokens: 4}
train: {steps: 2, precision: bf16, tensorboard: false}
