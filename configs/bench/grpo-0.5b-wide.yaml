# Four times the samples of grpo-0.5b.
includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-0.5b-wide
rollout: {prompts_per_step: 128}
