#!/bin/sh
# Runs the example into the folder $1. With --short before that, it is sized for a CPU.
set -eu
here=$(dirname "$0")
ebb=${EBB_BINARY:-$here/../../build/ebb}
sft='' rl=''
if [ "${1:-}" = --short ]; then
  sft='train.steps=60 train.examples_per_step=16'
  rl='train.steps=12 rollout.prompts_per_step=4 validation.max_examples=64'
  shift
fi
CALCULATOR=$(realpath -m "${1:-runs/calculator}")
export CALCULATOR

[ -e "$CALCULATOR/sft" ] || python3 -B "$here/make_data.py" "$CALCULATOR/data"
"$ebb" train "$here/sft.yaml" $sft
for job in without_tool with_tool; do "$ebb" train "$here/$job.yaml" $rl; done

for job in without_tool with_tool; do
  for model in sft $job; do
    printf '%s, after %s: ' $job $model
    "$ebb" eval "$CALCULATOR/$job" --model "$CALCULATOR/$model/policy" 2>/dev/null
  done
done
