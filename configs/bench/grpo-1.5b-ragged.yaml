# Response lengths are spread evenly from 32 to 2048.
includes: [grpo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-ragged
rollout: {random_min_new_tokens: 32, max_new_tokens: 2048}
train: {logged_samples: 256}  # The floor is computed from their lengths.
