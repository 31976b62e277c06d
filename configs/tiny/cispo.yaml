# A tiny random policy, reference and reward model. It needs no download, and ends in seconds.
includes: [ppo.yaml]
output_dir: ${OUT:runs/tiny-cispo}
algorithm: {name: cispo}
train: {minibatch_samples: 32}
