includes: [ppo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/ppo-7b
models:
  policy: {path: qwen2.5-7b, optimizer: {moments: int8}}
  critic: {optimizer: {moments: int8}}
rewards:
  - {model: qwen2.5-7b, init: random, generated_tokenizer: true}
