# A tiny random Llama learns from another. It needs no download, and ends in seconds.
output_dir: ${OUT:runs/custom-algorithm}
algorithm: {name: distillation, max_advantage: 2}
models:
  policy:
    path: ../../configs/tiny/llama
    init: random
    optimizer: {lr: 3e-3}
  teacher: {path: ../../configs/tiny/llama, init: random}
data: {train: ../../configs/tiny/prompts.jsonl}
rollout: {prompts_per_step: 16, samples_per_prompt: 2, max_new_tokens: 8}
train: {steps: 20}
