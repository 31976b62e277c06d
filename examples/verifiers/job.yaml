output_dir: ${OUT:runs/verifiers}
algorithm: {name: grpo}
models:
  policy: {path: Qwen/Qwen3-0.6B}
agent: {command: [python3, agent.py]}
data:
  train: problems.jsonl
  as_chat: true
  template_variables: {enable_thinking: false}
rollout: {prompts_per_step: 4, samples_per_prompt: 4, max_turns: 3, max_episode_tokens: 2048}
train: {steps: 10}
