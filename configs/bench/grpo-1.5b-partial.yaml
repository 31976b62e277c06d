includes: [grpo-1.5b-reasoning.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-partial
rollout: {partial: true}
