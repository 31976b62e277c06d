# GRPO on products that the policy gets right only by calling the tool of an MCP server.
output_dir: ${OUT:runs/mcp}
algorithm: {name: grpo}
models:
  policy: {path: Qwen/Qwen3-0.6B}
tools:
  - {mcp: [python3, server.py]}
rewards:
  - {name: correct, rule: boxed}
data:
  train: prompts.jsonl
  as_chat: true
  system_prompt: Put the final answer in \boxed{}.
  template_variables: {enable_thinking: false}
rollout: {prompts_per_step: 8, samples_per_prompt: 8, max_new_tokens: 128}
train: {steps: 20}
