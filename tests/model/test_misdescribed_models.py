"""Folders whose config or tokenizer class contradicts their weights or their tokenizer.json."""

import json

import pytest
import torch
from ebb_binary import answers, column, run, tiny_job
from echo_model import write_jsonl
from random_models import edit_json, save_random_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = "y =  12"
WARNING = "splits that tokenizer.json declares are disregarded"


def test_a_model_that_is_wrongly_marked_as_tied_keeps_its_head(tmp_path):
    model = save_random_model(tmp_path / "model", "llama")
    edit_json(tmp_path / "model/config.json", {"tie_word_embeddings": True})
    ids = torch.tensor([[1, 2, 3]])
    truth = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).flatten()
    result = run("score", "--model", tmp_path / "model", lines=[{"ids": ids[0].tolist()}])
    assert json.loads(result.stdout)["logprobs"] == pytest.approx(truth.tolist(), abs=1e-4)
    assert "tie_word_embeddings: false" in result.stderr

    settings = (f"models.policy.path={tmp_path}/model", "models.policy.init=pretrained")
    run(*tiny_job(tmp_path / "run", *settings, "models.policy.optimizer.lr=0", name="sft"))
    run("export", tmp_path / "run", tmp_path / "exported")
    for folder in ("run/policy", "exported"):
        exported = AutoModelForCausalLM.from_pretrained(tmp_path / folder)
        assert not exported.config.tie_word_embeddings
        assert torch.equal(exported.lm_head.weight, model.lm_head.weight)


def save_tokenizer(folder, splits_digits):
    """Byte-level files that name GPT-2's class, whose pipeline does not split digits."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>", "ĠĠ", "12"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("Ġ", "Ġ"), ("1", "2")]))
    steps = [pre_tokenizers.Digits(individual_digits=True)] * splits_digits
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    return tokenizer.encode(TEXT).ids
