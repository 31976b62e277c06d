# The end of a reasoning rollout: a few rows, all of them long.
includes: [grpo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-tail
rollout: {prompts_per_step: 1, max_new_tokens: 8192}
