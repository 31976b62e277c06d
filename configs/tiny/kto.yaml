# A tiny random Llama learns from the pairs, taken as desirable and undesirable responses.
includes: [dpo.yaml]
output_dir: ${OUT:runs/tiny-kto}
algorithm: {name: kto}
