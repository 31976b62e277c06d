# Response lengths are spread evenly from 256 to 8192.
includes: [grpo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-reasoning
rollout: {prompts_per_step: 16, random_min_new_tokens: 256, max_new_tokens: 8192}
train: {logged_samples: 256}  # The floor is computed from their lengths.
