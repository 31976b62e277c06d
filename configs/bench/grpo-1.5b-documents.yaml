# Long prompts with short responses.
includes: [grpo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-documents
data: {random_prompt_tokens: 8192}
rollout: {prompts_per_step: 8, max_new_tokens: 256}
