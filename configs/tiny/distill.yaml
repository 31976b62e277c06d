# A tiny random Llama learns the next token from another. It needs no download, and ends in seconds.
output_dir: ${OUT:runs/tiny-distill}
algorithm: {name: distill}
models:
  policy:
    path: llama
    init: random
    optimizer: {lr: 3e-3}
  teacher: {path: llama, init: random}
data: {train: prompts.jsonl}
rollout: {prompts_per_step: 16, samples_per_prompt: 32, max_new_tokens: 1, temperature: 0.3}
train: {steps: 20}
