# Four tiny random Llamas. It needs no download, and ends in seconds.
output_dir: ${OUT:runs/tiny-ppo}
algorithm: {name: ppo, kl_coef: 0.001}
models:
  policy:
    path: llama
    init: random
    optimizer: {lr: 1e-2}
  critic:
    optimizer: {lr: 1e-3}
rewards:
  - {model: llama, init: random}
data: {train: prompts.jsonl}
rollout: {prompts_per_step: 16, samples_per_prompt: 4, max_new_tokens: 6}
train: {steps: 20}
memory: {bucket_size_mb: 0.05}
