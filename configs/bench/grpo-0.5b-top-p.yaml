includes: [grpo-0.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-0.5b-top-p
rollout: {top_k: 20, top_p: 0.95}
