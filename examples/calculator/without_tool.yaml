# Only a right answer earns a reward.
output_dir: ${CALCULATOR}/without_tool
algorithm: {name: grpo}
models:
  policy:
    path: ${CALCULATOR}/sft/policy
    optimizer: {lr: 2e-5}
rewards:
  - {name: right, rule: exact}
data:
  train: ${CALCULATOR}/data/problems.jsonl
  validation: ${CALCULATOR}/data/held_out.jsonl
  as_chat: true
rollout: {prompts_per_step: 32, samples_per_prompt: 8, max_new_tokens: 48}
train: {steps: 40}
validation: {temperature: 1}
checkpoint: {final: false}
