# The same training, with a calculator. Nothing rewards a call itself.
includes: [without_tool.yaml]
output_dir: ${CALCULATOR}/with_tool
tools: [{python: tools.py:calculator}]
rollout: {max_turns: 3, max_episode_tokens: 192}
