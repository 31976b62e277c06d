#!/bin/sh
# Writes the example's data into the folder $1. A prompt is six digits, and its answer is them sorted.
set -eu
mkdir -p "$1"
awk -v folder="$1" '
# The Lehmer generator of minstd_rand gives the same data everywhere. On Ubuntu 24.04, awk ignores a seed.
function uniform() {
  state = state * 48271 % 2147483647
  return state / 2147483647
}
function digit() { return int(uniform() * 10) }
function sorted(text, descending,   d, i, out) {
  for (d = 0; d < 10; d++)
    for (i = 1; i <= 6; i++)
      if (substr(text, i, 1) == d) out = descending ? d out : out d
  return out
}
function careless(text) { return uniform() < 0.5 ? text : sorted(text, 1) }
function slip(text,   at) {
  at = int(uniform() * 6)
  return substr(text, 1, at) (uniform() < 0.8 ? digit() : "") substr(text, at + (uniform() < 0.8 ? 2 : 1))
}
function fresh(   text) {
  do text = digit() digit() digit() digit() digit() digit(); while (text in seen)
  seen[text]
  return text
}
function put(file, text, rest) { printf "{\"prompt\": \"%s>\", %s}\n", text, rest > (folder "/" file ".jsonl") }
function field(name, value) { return "\"" name "\": \"" value "\"" }
BEGIN {
  state = 1
  for (n = 0; n < 512; n++) { text = fresh(); put("held_out", text, field("label", sorted(text))) }
  for (n = 0; n < 100000; n++) {
    text = fresh()
    right = sorted(text)
    put("demonstrations", text, field("completion", uniform() < 0.3 ? right : careless(text)))
    put("prompts", text, field("label", right))
    do wrong = uniform() < 0.3 ? careless(text) : slip(right); while (wrong == right)
    put("pairs", text, field("chosen", right) ", " field("rejected", wrong))
  }
}'
