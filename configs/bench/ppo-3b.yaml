includes: [ppo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/ppo-3b
models:
  policy: {path: qwen2.5-3b}
rewards:
  - {model: qwen2.5-3b, init: random, generated_tokenizer: true}
