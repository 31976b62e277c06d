"""`ebb tokenize` gives the ids that `transformers.AutoTokenizer` gives."""

import json
import random
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from ebb_binary import BINARY, SHARED, answers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter

Json = dict[str, Any]

AWKWARD_TEXTS = [
    "",
    " ",
    "Hello, world! It's 12345.678 degrees; I'LL say they'Ve won.",
    "  two in front,   three between and two behind  ",
    "a  12\t\t3\n\n\n  4\r\n\r\n",
    "no\u00a0break\u2003em\u3000wide\u180evowel\u200bzero\u0085next\u2028line",
    "Caf\u00e9 cafe\u0301 a\u0307\u0323 \u212b \ufb01 İSTANBUL ΟΔΟΣ Straße",
    "你好，世界。こんにちは 안녕 \u1112\u1161\u11ab مرحبا नमस्ते ٣٤ ½ Ⅷ",
    "🦙 👩\u200d👩\u200d👧 🇳🇴 \ufffd \ue000",
    "nul\x00bell\x07del\x7f",
    "def f(x):\n    return {'$y': x**2 <= ~x | 3}  # ▁ Ġ ##ing <0x41>",
    "<|endoftext|> <|im_start|>user\nhi<|im_end|><|endoftext",
    "<s>one</s> <s> two <mask> , [CLS] three [SEP][mask] [MASK]",
    "<left>  <left>x <right>  y<right> cat concat cat_ (cat) Loud LOUD <new><newer>",
    "supercalifragilistic" * 6,
    "a" * 3000 + " " * 300 + "b",
]


def mixed_texts() -> list[str]:
    """The awkward texts, and shuffles of their parts."""
    parts = [part for text in AWKWARD_TEXTS[:-1] for part in text.split(" ")] + [" "] * 60
    generator = random.Random(0)
    return AWKWARD_TEXTS + ["".join(generator.choices(parts, k=6)) for _ in range(200)]


def ebb_ids(model: str | Path, texts: list[str]) -> list[list[int]]:
    result = subprocess.run(
        [BINARY, "tokenize", "--model", str(model)],
        input="".join(json.dumps({"text": text}) + "\n" for text in texts).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return [json.loads(line)["ids"] for line in result.stdout.splitlines()]


def assert_agrees(model: str | Path) -> None:
    reference = AutoTokenizer.from_pretrained(model)
    texts = mixed_texts()
    for text, ids in zip(texts, ebb_ids(model, texts), strict=True):
        assert ids == reference(text).input_ids, repr(text)


def write_files(folder: Path, **files: Json) -> Path:
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def train_bpe(pre_tokenizer: Any, vocab_size: int = 600, **options: Any) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=["<unk>", "<s>", "</s>"],
        show_progress=False,
        **options,
    )
    tokenizer.train_from_iterator(AWKWARD_TEXTS[:-2], trainer)
    definition: Json = json.loads(tokenizer.to_str())
    definition["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [
            {"SpecialToken": {"id": "<s>", "type_id": 0}},
            {"Sequence": {"id": "A", "type_id": 0}},
        ],
        "pair": [],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    return definition


def byte_level_bpe() -> Json:
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return train_bpe(byte_level, initial_alphabet=byte_level.alphabet())


def byte_fallback_bpe() -> Json:
    definition = train_bpe(pre_tokenizers.Metaspace(), limit_alphabet=50)
    model = definition["model"]
    for byte in range(256):
        model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    model.update(byte_fallback=True, fuse_unk=True, unk_token="<unk>")
    return definition


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def before_byte_level(step: Json, use_regex: bool = False, add_prefix_space: bool = False) -> Json:
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": True,
        "use_regex": use_regex,
    }
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, byte_level]}}


def metaspace(scheme: str, splits: bool) -> Json:
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}
    return {"pre_tokenizer": step}


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}

LLAMA3_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

LLAMA2_STAGES: Json = {
    "pre_tokenizer": None,
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
}

BYTE_LEVEL_STAGES: dict[str, Json] = {
    "digits": before_byte_level({"type": "Digits", "individual_digits": True}, use_regex=True),
    "numbers": before_byte_level({"type": "Digits", "individual_digits": False}, True, True),
    "inverted": before_byte_level(split(r"\p{L}+", "Removed", invert=True)),
    **{
        behavior: before_byte_level(split(r"[\se]", behavior))
        for behavior in ["Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    },
    **{name: {"normalizer": {"type": name}} for name in ["NFC", "NFD", "NFKC", "NFKD"]},
}

BYTE_FALLBACK_STAGES: dict[str, Json] = {
    "llama2": LLAMA2_STAGES,
    "mistral": metaspace("first", splits=False),
    "always": metaspace("always", splits=True),
    "never": metaspace("never", splits=True),
}


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-cased",
    ],
)
def test_hub_model(name: str) -> None:
    assert_agrees(name)


@pytest.mark.parametrize("stages", BYTE_LEVEL_STAGES)
def test_byte_level_stages(stages: str, tmp_path: Path) -> None:
    definition = byte_level_bpe() | BYTE_LEVEL_STAGES[stages]
    assert_agrees(write_files(tmp_path, tokenizer=definition, tokenizer_config=GENERIC))


def test_a_spelled_bos_is_doubled_with_a_warning(tmp_path: Path) -> None:
    write_files(tmp_path, tokenizer=byte_level_bpe(), tokenizer_config=GENERIC)
    command = [BINARY, "tokenize", "--model", str(tmp_path)]
    result = subprocess.run(command, input=b'{"text": "<s>one"}', capture_output=True, check=True)
    assert json.loads(result.stdout)["ids"][:2] == [1, 1]
    assert b"1 of 1 records: the text spells a special token" in result.stderr


def test_llama3(tmp_path: Path) -> None:
    definition = byte_level_bpe() | before_byte_level(split(LLAMA3_REGEX))
    model = definition["model"]
    model.update(ignore_merges=True, merges=model["merges"][:50])
    assert_agrees(write_files(tmp_path, tokenizer=definition, tokenizer_config=GENERIC))


@pytest.mark.parametrize("stages", BYTE_FALLBACK_STAGES)
def test_byte_fallback_stages(stages: str, tmp_path: Path) -> None:
    definition = byte_fallback_bpe() | BYTE_FALLBACK_STAGES[stages]
    assert_agrees(write_files(tmp_path, tokenizer=definition, tokenizer_config=GENERIC))


@pytest.mark.parametrize("fuse_unk", [False, True])
def test_unknown_characters(fuse_unk: bool, tmp_path: Path) -> None:
    definition = byte_fallback_bpe()
    definition["model"].update(byte_fallback=False, fuse_unk=fuse_unk)
    assert_agrees(write_files(tmp_path, tokenizer=definition, tokenizer_config=GENERIC))


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize(
    "config", [{}, {"legacy": True}, {"add_prefix_space": False}, {"add_bos_token": False}], ids=str
)
def test_llama_class(model_type: str, config: Json, tmp_path: Path) -> None:
    write_files(
        tmp_path,
        tokenizer=byte_fallback_bpe() | LLAMA2_STAGES,
        tokenizer_config={"tokenizer_class": "LlamaTokenizer"} | config,
        config={"model_type": model_type},
    )
    assert_agrees(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("gemma3_text", "GemmaTokenizer"),
        ("gemma3", None),
        ("phi3", "LlamaTokenizer"),
        ("smollm3", None),
        ("glm4_moe", "GPT2Tokenizer"),
        ("olmo3", "GPT2Tokenizer"),
        ("gemma4", None),
        ("gemma4_text", "GemmaTokenizer"),
        ("gpt_oss", None),
    ],
)
def test_the_class_of_a_family(model_type: str, name: str | None, tmp_path: Path) -> None:
    """Each class cuts these texts otherwise than the file does, and than the other classes do."""
    write_files(
        tmp_path,
        tokenizer=byte_fallback_bpe() | LLAMA2_STAGES,
        tokenizer_config={"tokenizer_class": name} if name else {},
        config={"model_type": model_type},
    )
    assert_agrees(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "name"),
    [
        ("qwen3_5", None),
        ("qwen3_5", "Qwen2Tokenizer"),
        ("qwen3_5_text", None),
        ("qwen3_5_moe", None),
        ("qwen3_5_moe_text", None),
        ("qwen3_5_moe_text", "Qwen3_5Tokenizer"),
    ],
)
def test_the_class_of_qwen35(model_type: str, name: str | None, tmp_path: Path) -> None:
    """The merges span whole texts, so the ids show whether a combining mark ends a word."""
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    write_files(
        tmp_path,
        tokenizer=train_bpe(whole, vocab_size=900, initial_alphabet=whole.alphabet()),
        tokenizer_config={"tokenizer_class": name} if name else {},
        config={"model_type": model_type},
    )
    assert_agrees(tmp_path)


def test_a_template_gets_the_tokens_of_gemmas_class(tmp_path: Path) -> None:
    template = "{{ bos_token }}{{ messages[0].content | trim }}{{ eos_token }}"
    config = {"tokenizer_class": "GemmaTokenizer", "chat_template": template}
    write_files(tmp_path, tokenizer=byte_fallback_bpe(), tokenizer_config=config)
    messages = [{"role": "user", "content": " two words "}]
    [line] = answers("tokenize", tmp_path, [{"messages": messages}])
    truth = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(messages)
    assert (line["text"], line["ids"]) == ("<bos>two words<eos>", truth["input_ids"])


@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer"])
def test_added_tokens(name: str, tmp_path: Path) -> None:
    definition = byte_level_bpe() | {"normalizer": {"type": "Lowercase"}}
    added = [
        {"content": "<left>", "lstrip": True, "special": True},
        {"content": "<right>", "rstrip": True},
        {"content": "(cat", "single_word": True},
        {"content": "LOUD", "normalized": True},
        {"content": "<new><newer>", "normalized": False},
    ]
    config = {
        "tokenizer_class": name,
        "added_tokens_decoder": dict(enumerate(added, len(definition["model"]["vocab"]))),
        "pad_token": "<left>",
        "additional_special_tokens": ["<new>"],
    }
    assert_agrees(write_files(tmp_path, tokenizer=definition, tokenizer_config=config))


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(byte_fallback: bool, tmp_path: Path) -> None:
    """The scores are whole numbers, so that many ways to cut a word are equally good."""
    definition = byte_fallback_bpe()
    generator = random.Random(0)
    vocab = [[token, -float(generator.randint(1, 4))] for token in definition["model"]["vocab"]]
    definition |= {
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab, "byte_fallback": byte_fallback},
        "normalizer": {"type": "Strip", "strip_left": byte_fallback, "strip_right": True},
    }
    assert_agrees(write_files(tmp_path, tokenizer=definition, tokenizer_config=GENERIC))


def test_a_published_unigram_with_its_charsmap(tmp_path: Path) -> None:
    file = hf_hub_download("google-t5/t5-small", "tokenizer.json")
    shutil.copyfile(file, tmp_path / "tokenizer.json")
    assert_agrees(write_files(tmp_path, tokenizer_config=GENERIC))


def test_vocab_and_merges(tmp_path: Path) -> None:
    model = byte_level_bpe()["model"]
    merges = "".join(f"{left} {right}\n" for left, right in model["merges"])
    (tmp_path / "merges.txt").write_text("#version: 0.2\n" + merges, encoding="utf-8")
    write_files(
        tmp_path,
        vocab=model["vocab"],
        added_tokens={"<new>": len(model["vocab"])},
        special_tokens_map={
            "bos_token": "<s>",
            "mask_token": {"content": "<mask>", "lstrip": True},
        },
        tokenizer_config={"add_bos_token": True, "add_eos_token": True, "add_prefix_space": True},
        config={"model_type": "gpt2"},
    )
    assert_agrees(tmp_path)


def test_qwen_conformance(tmp_path: Path) -> None:
    shared = SHARED / "conformance/tokenizers/qwen2.5"
    if not shared.exists():
        pytest.skip(f"no conformance files in {shared}")
    converter = TikTokenConverter(str(shared / "qwen.tiktoken"))
    converter.tokenizer().save(str(tmp_path / "tokenizer.json"))
    shutil.copyfile(shared / "tokenizer_config.json", tmp_path / "tokenizer_config.json")

    texts = (shared / "cases.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = (shared / "cases.out").read_text().splitlines()
    assert ebb_ids(tmp_path, texts) == [[int(word) for word in line.split()] for line in lines]
    assert_agrees(tmp_path)
