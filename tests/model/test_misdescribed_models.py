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


@pytest.mark.parametrize("splits_digits", [False, True])
def test_declared_splits_are_followed_on_request_and_else_warned_of(tmp_path, splits_digits):
    save_random_model(tmp_path, "llama")
    declared = save_tokenizer(tmp_path, splits_digits)
    of_class = AutoTokenizer.from_pretrained(tmp_path)(TEXT).input_ids
    assert (declared != of_class) == splits_digits
    for pipeline, ids in {"auto": of_class, "class": of_class, "declared": declared}.items():
        option = ("--tokenizer-pipeline", pipeline)
        result = run("tokenize", "--model", tmp_path, *option, lines=[{"text": TEXT}])
        assert json.loads(result.stdout)["ids"] == ids
        assert (WARNING in result.stderr) == (pipeline == "auto" and splits_digits)
    lines = [{"text": TEXT}, {"ids": declared}]
    of_text, of_ids = answers("score", tmp_path, lines, "--tokenizer-pipeline", "declared")
    assert of_text["logprobs"] == pytest.approx(of_ids["logprobs"], abs=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_declared_splits_survive_in_the_export(tmp_path, architecture):
    save_random_model(tmp_path / "model", architecture)
    declared = save_tokenizer(tmp_path / "model", splits_digits=True)
    settings = (
        f"models.policy.path={tmp_path}/model",
        "models.policy.tokenizer_pipeline=declared",
        f"data.train={write_jsonl(tmp_path / 'data.jsonl', [{'prompt': TEXT}])}",
        "train.steps=1",
    )
    run(*tiny_job(tmp_path / "run", *settings, name="grpo"))
    assert column(tmp_path / "run", "prompt_ids", "samples.jsonl")[0] == declared
    run("export", tmp_path / "run", tmp_path / "exported")
    for folder in (tmp_path / "run/policy", tmp_path / "exported"):
        assert answers("tokenize", folder, [{"text": TEXT}])[0]["ids"] == declared
        if architecture == "llama":  # For qwen2, transformers disregards the class in the files.
            tokenizer = AutoTokenizer.from_pretrained(folder)
            assert (tokenizer(TEXT).input_ids, tokenizer.eos_token) == (declared, "<|endoftext|>")
