# GRPO on a tiny random model, with data and a reward file in verl's forms. It ends in seconds.
includes: [../../configs/tiny/grpo.yaml]
output_dir: ${OUT:runs/verl-reward}
rewards:
  - {name: sums, python: reward.py:compute_score}
data: {train: prompts.jsonl}
