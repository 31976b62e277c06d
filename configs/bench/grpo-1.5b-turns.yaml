# Eight turns of 64 tokens, with a tool that answers 64 tokens at once.
includes: [grpo-1.5b.yaml]
output_dir: ${OUT:runs/bench}/grpo-1.5b-turns
environment: {command: [python3, ../../benchmarks/slow_programs.py, tool, "0"]}
rollout: {max_turns: 8, max_new_tokens: 64, max_episode_tokens: 1152}
