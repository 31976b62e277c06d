"""`ebb score`, `ebb generate` and the export, against transformers."""

import random

import pytest
import torch
from ebb_binary import answers, on_devices, run, tiny_job
from huggingface_hub import hf_hub_download
from random_models import ARCHITECTURES, DECODERS, language_model_class, save_random_model
from safetensors.torch import load_file, save_file
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

TOLERANCE = 1e-3
# transformers has no class with a scalar head for these.
WITHOUT_CLASSIFIER = ["glm4_moe", "qwen3_5_moe_text", "qwen3_5_moe", "gemma4_text", "gemma4"]
SEQUENCES = [random.Random(length).choices(range(256), k=length) for length in (1, 2, 17, 90, 16)]
TEXTS = ["The tide goes out twice a day, and", "A", "I hated every minute: café noir, 3.14 ☕"]
PROSE = (
    "The tide goes out twice a day, and when it does the harbour turns into a field of mud. "
    "Boats that floated in the morning lie on their sides by noon. Children walk out with buckets "
    "to look for crabs, while their parents watch the water from the wall and check the time. "
    "Nobody who has lived here for long needs a table to know when the sea will come back. "
    "The birds leave first, then the wind changes, and within an hour the channel is full again. "
    "Last winter a storm took away part of the old pier, and the town council met three times to "
    "decide what to do about it. Some members wanted to build it again in stone, as it had been "
    "for two hundred years. Others said that there was no money for that, and that steel would "
    "last just as long. In the end they asked the people who use it every day. The fishermen did "
    "not care what it was made of, so long as the work was done before the summer. It was not. "
    "The company that won the contract went out of business in May, and a second one had to be "
    "found. By then the price had doubled. The new pier opened in October, on a cold and wet "
    "afternoon, with a short speech from the mayor and a band from the local school. Most people "
    "agree that it looks better than they had expected, although a few still miss the old one."
)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def records(sequences):
    return [{"ids": ids} for ids in sequences]


def true_logprobs(model, ids):
    logprobs = model(torch.tensor([ids])).logits[0, :-1].float().log_softmax(-1)
    return logprobs[range(len(ids) - 1), ids[1:]]


def assert_same_scores(name, model, sequences, *options):
    for ids, line in zip(
        sequences, answers("score", name, records(sequences), *options), strict=True
    ):
        if "logits" in line:
            assert line["logits"] == pytest.approx(
                model(torch.tensor([ids])).logits[0].tolist(), abs=TOLERANCE
            )
        else:
            assert line["logprobs"] == pytest.approx(
                true_logprobs(model, ids).tolist(), abs=TOLERANCE
            )


def assert_same_greedy_tokens(name, model, sequences, *options):
    lines = answers("generate", name, records(sequences), "--max-new-tokens", 20, *options)
    for ids, line in zip(sequences, lines, strict=True):
        prompt = torch.tensor([ids])
        truth = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=20
        )
        assert line["ids"] == truth[0, len(ids) :].tolist()


def require_hub(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {type(error).__name__}")


@on_devices
@pytest.mark.parametrize("architecture", DECODERS)
def test_language_models(tmp_path, architecture, device):
    model = save_random_model(tmp_path, architecture, max_shard_size="100KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_same_scores(tmp_path, model, SEQUENCES, "--device", device, "--batch-tokens", 40)
    assert_same_greedy_tokens(tmp_path, model, SEQUENCES, "--device", device)


@on_devices
@pytest.mark.parametrize(
    "architecture", [name for name in ARCHITECTURES if name not in WITHOUT_CLASSIFIER]
)
def test_classifiers(tmp_path, architecture, device):
    model = save_random_model(tmp_path, architecture, labels=3)
    assert_same_scores(tmp_path, model, [*SEQUENCES, [5, 256, 6, 256]], "--device", device)


@pytest.mark.parametrize("architecture", ["qwen3_5_moe", "gemma4"])
def test_a_reward_model_needs_no_class_in_transformers(tmp_path, architecture):
    save_random_model(tmp_path / "model", architecture)
    model = f"models.policy={{path: {tmp_path}/model, init: pretrained}}"
    run(*tiny_job(tmp_path / "run", model, "train.steps=1", name="reward_model"))
    folder = tmp_path / "run/policy"
    head = load_file(folder / "model.safetensors")["score.weight"]
    backbone = AutoModel.from_pretrained(folder, attn_implementation="eager")
    for ids, line in zip(SEQUENCES, answers("score", folder, records(SEQUENCES)), strict=True):
        truth = head @ backbone(torch.tensor([ids])).last_hidden_state[0, -1]
        assert line["logits"] == pytest.approx(truth.tolist(), abs=1e-5)


@on_devices
@pytest.mark.parametrize(
    "architecture",
    ["gpt2", "qwen2", "qwen3", "gemma3_text", "olmo3", "qwen3_5_text", "gpt_oss", "gemma4"],
)
def test_bf16_is_about_as_exact_as_in_transformers(tmp_path, architecture, device):
    model = save_random_model(tmp_path, architecture)
    sequences = [random.Random(seed).choices(range(256), k=100) for seed in range(4)]
    truth = torch.cat([true_logprobs(model, ids) for ids in sequences])
    rounded = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    theirs = torch.cat([true_logprobs(rounded, ids) for ids in sequences])
    lines = answers(
        "score", tmp_path, records(sequences), "--device", device, "--precision", "bf16"
    )
    ours = torch.tensor([line["logprobs"] for line in lines]).flatten()
    assert (ours - truth).norm() < 1.5 * (theirs - truth).norm()


@pytest.mark.parametrize(
    "name",
    ["distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"],
)
def test_published_language_models(name):
    require_hub(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    sequences = AutoTokenizer.from_pretrained(name)(TEXTS).input_ids
    assert_same_scores(name, model, sequences)
    assert_same_greedy_tokens(name, model, sequences)


@on_devices
def test_bf16_stays_close_where_logits_are_large(device):
    """GPT-2's logits lie near -80, where bf16 has steps of a half."""
    name = "distilbert/distilgpt2"
    require_hub(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = AutoTokenizer.from_pretrained(name)(PROSE).input_ids
    [line] = answers("score", name, records([ids]), "--device", device, "--precision", "bf16")
    assert (torch.tensor(line["logprobs"]) - true_logprobs(model, ids)).abs().mean() < 0.045


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ],
)
def test_published_classifiers(name):
    require_hub(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    for text, line in zip(
        TEXTS, answers("score", name, [{"text": text} for text in TEXTS]), strict=True
    ):
        truth = model(torch.tensor([tokenizer(text).input_ids])).logits[0]
        assert line["logits"] == pytest.approx(truth.tolist(), abs=TOLERANCE)


@pytest.mark.parametrize("architecture", DECODERS)
def test_a_step_at_rate_zero_exports_the_loaded_weights(tmp_path, architecture):
    kind = language_model_class(save_random_model(tmp_path / "model", architecture).config)
    policy = f"models.policy={{path: {tmp_path}/model, init: pretrained, optimizer: {{lr: 0}}}}"
    run(
        *tiny_job(
            tmp_path / "run", policy, "train={steps: 1, precision: bf16}", "memory.offload=all"
        )
    )
    exported, report = kind.from_pretrained(tmp_path / "run/policy", output_loading_info=True)
    assert not any(report.values())
    rounded = kind.from_pretrained(tmp_path / "model", dtype=torch.bfloat16)
    torch.testing.assert_close(exported.state_dict(), rounded.state_dict(), rtol=0, atol=0)


def rewrite(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(
        {name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors"
    )


def test_a_tied_head_may_also_be_stored(tmp_path):
    model = save_random_model(tmp_path, "qwen3")
    rewrite(tmp_path, lambda tensors: tensors.update({"lm_head.weight": model.lm_head.weight}))
    assert_same_scores(tmp_path, model, SEQUENCES)


def test_experts_may_be_stored_as_one_tensor(tmp_path):
    model = save_random_model(tmp_path, "qwen3_moe", save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(tmp_path / "model.safetensors")
    assert_same_scores(tmp_path, model, SEQUENCES)


def test_gpt2_files_may_lack_the_prefix_and_hold_masks(tmp_path):
    def as_in_old_files(tensors):
        for name in list(tensors):
            tensors[name.removeprefix("transformer.")] = tensors.pop(name)
        tensors.update(
            {"h.0.attn.bias": torch.ones(1, 1, 4, 4), "h.0.attn.masked_bias": torch.ones(())}
        )

    model = save_random_model(tmp_path, "gpt2")
    rewrite(tmp_path, as_in_old_files)
    assert_same_scores(tmp_path, model, SEQUENCES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("lm_head.weight"), "'lm_head.weight' is missing"),
        (lambda tensors: tensors.update({"model.norm.weight": torch.ones(3)}), "has shape [3]"),
        (
            lambda tensors: tensors.update({"model.extra": torch.ones(3)}),
            "'model.extra' has no place",
        ),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, change, message):
    save_random_model(tmp_path, "llama")
    rewrite(tmp_path, change)
    assert message in run("score", "--model", tmp_path, lines=records(SEQUENCES), status=2).stderr


def test_a_cut_off_file_is_refused(tmp_path):
    save_random_model(tmp_path, "llama")
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    assert str(file) in run("score", "--model", tmp_path, lines=records(SEQUENCES), status=2).stderr
