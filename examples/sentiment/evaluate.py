"""Measures a tuned policy against distilgpt2 on prompts that it did not train on.

It uses transformers alone, so it also shows that transformers can load what Ebb exports.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

BASE = "distilbert/distilgpt2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
JUDGE = "openai-community/gpt2"
SAMPLES_PER_PROMPT = 4
NEW_TOKENS = 24


def continuations(model_name: str, prompts: list[str]) -> list[str]:
    """Each prompt with a sampled continuation."""
    tokenizer: Any = AutoTokenizer.from_pretrained(model_name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model: Any = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    torch.manual_seed(0)
    ids = model.generate(
        **tokenizer(prompts, return_tensors="pt", padding=True),
        do_sample=True,
        top_k=0,
        max_new_tokens=NEW_TOKENS,
        pad_token_id=tokenizer.eos_token_id,
    )
    return list(tokenizer.batch_decode(ids, skip_special_tokens=True))


def positive_probability(texts: list[str]) -> float:
    classify: Any = pipeline("text-classification", CLASSIFIER, top_k=None)
    scores = [each for labels in classify(texts) for each in labels if each["label"] == "POSITIVE"]
    return sum(float(each["score"]) for each in scores) / len(texts)


def perplexity(texts: list[str]) -> float:
    """Under a larger model that had no part in the training. Gibberish raises it."""
    tokenizer: Any = AutoTokenizer.from_pretrained(JUDGE)
    judge: Any = AutoModelForCausalLM.from_pretrained(JUDGE)
    losses = []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        losses.append(float(judge(ids, labels=ids).loss))
    return math.exp(sum(losses) / len(losses))


def distinct_pairs(texts: list[str]) -> float:
    """The share of a text's word pairs that are new in it. Repetition lowers it."""
    pairs = [list(zip(text.split(), text.split()[1:], strict=False)) for text in texts]
    return sum(len(set(each)) for each in pairs) / sum(len(each) for each in pairs)


def main() -> None:
    torch.set_grad_enabled(False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="the exported folder, such as runs/sentiment/policy")
    policy = parser.parse_args().policy
    lines = Path(__file__).with_name("held_out.jsonl").read_text().splitlines()
    prompts = [json.loads(line)["prompt"] for line in lines] * SAMPLES_PER_PROMPT
    for name in (BASE, policy):
        texts = continuations(name, prompts)
        print(
            f"{name}: positive {positive_probability(texts):.3f}, "
            f"perplexity {perplexity(texts):.1f}, distinct pairs {distinct_pairs(texts):.3f}"
        )
        for text in texts[:24:7]:
            print(f"  {text!r}")


if __name__ == "__main__":
    main()
