includes: [../../configs/tiny/grpo.yaml]
output_dir: ${OUT:runs/custom-reward}
rewards:
  - {rule: variety, n: 1, special_tokens: keep}
rollout: {max_new_tokens: 24}
