# Shows the model what a call looks like. Only three demonstrations in ten have one.
output_dir: ${CALCULATOR}/sft
algorithm: {name: sft}
models:
  policy:
    path: ${MODEL:distilbert/distilgpt2}
    optimizer: {lr: 2e-4, schedule: linear, warmup_steps: 5}
data:
  train: ${CALCULATOR}/data/demonstrations.jsonl
  chat_template: template.jinja
train: {steps: 100, examples_per_step: 32}
checkpoint: {final: false}
