# GRPO on a guessing game that an OpenEnv server hosts. The game gives the reward.
output_dir: ${OUT:runs/openenv}
algorithm: {name: grpo}
models:
  policy: {path: Qwen/Qwen3-0.6B}
environment: {openenv: "ws://localhost:8000"}
data:
  train: prompts.jsonl
  as_chat: true
  template_variables: {enable_thinking: false}
rollout: {prompts_per_step: 8, samples_per_prompt: 8, max_new_tokens: 16, max_turns: 5}
train: {steps: 20}
