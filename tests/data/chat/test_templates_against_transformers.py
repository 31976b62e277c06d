"""`ebb tokenize` renders a conversation as transformers does, and refuses where that fails."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from ebb_binary import BINARY, SHARED
from jinja2 import TemplateError
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

HERE = Path(__file__).resolve().parent
CONFORMANCE = SHARED / "conformance"
TEMPLATES = CONFORMANCE / "chat-templates"
TEMPLATE_FAILURES = (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError)
CONFIG = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}


def conversation(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


GREETING = conversation(("user", "Hi"), ("assistant", "Héllo"))
AWKWARD = [
    conversation(("system", " /no_think\u00a0\n"), ("user", "\n{{ 1 }} <b>'\"\\ 😀\r\n")),
    conversation(("user", "a"), ("assistant", "<think>\nb\n</think>\n\nc"), ("user", "")),
    conversation(("user", "a"), ("user", "twice in a row")),
]


@pytest.fixture
def folder(tmp_path):
    if not CONFORMANCE.is_dir():
        pytest.skip(f"no conformance files in {SHARED}")
    shutil.copyfile(CONFORMANCE / "tokenizers/gpt2/tokenizer.json", tmp_path / "tokenizer.json")
    return tmp_path


def conformance_requests():
    contexts = [json.loads(path.read_bytes()) for path in sorted(TEMPLATES.glob("contexts/*.json"))]
    assert contexts
    for message in (message for each in contexts for message in each["messages"]):
        for call in message.get("tool_calls", []):
            # transformers expects objects, and Ebb parses the text by itself.
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return [{key: each[key] for key in ("messages", "tools") if key in each} for each in contexts]


def tokenize(folder, requests):
    return subprocess.run(
        [BINARY, "tokenize", "--model", folder],
        input="".join(
            json.dumps(request | {"continue_final_message": False}) + "\n" for request in requests
        ).encode(),
        capture_output=True,
        check=False,
        timeout=60,
    )


def assert_same_as_transformers(folder, requests):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    accepted, expected = [], []
    for request in requests:
        try:
            text = tokenizer.apply_chat_template(
                request["messages"],
                tools=request.get("tools"),
                add_generation_prompt=True,
                tokenize=False,
            )
        except TEMPLATE_FAILURES:
            assert tokenize(folder, [request]).returncode == 2, request
        else:
            accepted.append(request)
            expected.append(text)
    assert accepted
    result = tokenize(folder, accepted)
    assert result.returncode == 0, result.stderr
    assert [json.loads(line)["text"] for line in result.stdout.splitlines()] == expected


@pytest.mark.parametrize("template", sorted(TEMPLATES.glob("*.jinja")), ids=lambda path: path.stem)
def test_published_template(folder, template):
    shutil.copyfile(template, folder / "chat_template.jinja")
    (folder / "tokenizer_config.json").write_text(json.dumps(CONFIG))
    assert_same_as_transformers(folder, conformance_requests() + AWKWARD)


def test_template_inside_a_published_config(folder):
    published = json.loads((CONFORMANCE / "tokenizers/qwen2.5/tokenizer_config.json").read_bytes())
    config = CONFIG | {"chat_template": published["chat_template"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    assert_same_as_transformers(folder, conformance_requests() + AWKWARD)


def test_named_templates(folder):
    templates = [{"name": name, "template": name} for name in ("tool_use", "default")]
    (folder / "tokenizer_config.json").write_text(json.dumps(CONFIG | {"chat_template": templates}))
    assert_same_as_transformers(folder, conformance_requests())


@pytest.mark.parametrize(
    "config",
    [
        CONFIG,
        CONFIG | {"added_tokens_decoder": {}},
        CONFIG | {"image_token": "<image>", "extra_special_tokens": {"audio_token": "<audio>"}},
        CONFIG | {"bos_token": {"__type": "AddedToken", "content": "<b>"}},
        {"tokenizer_class": "GPT2Tokenizer", "unk_token": None},
        {"tokenizer_class": "Qwen2Tokenizer"},
        {"tokenizer_class": "LlamaTokenizerFast"},
    ],
)
def test_special_tokens(folder, config):
    names = ", ".join(f"{kind}_token" for kind in ("bos", "eos", "unk", "pad", "image", "audio"))
    (folder / "chat_template.jinja").write_text("{{ [" + names + "] }}")
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "special_tokens_map.json").write_text('{"eos_token": {"content": "<from map>"}}')
    assert_same_as_transformers(folder, [GREETING])


def test_the_answers_that_jinja_test_expects_are_those_of_transformers():
    def render(template):
        texts, _ = render_jinja_template(
            [GREETING["messages"]], chat_template=template, add_generation_prompt=True
        )
        return texts[0]

    for line in (HERE / "jinja_cases.jsonl").read_bytes().splitlines():
        case = json.loads(line)
        if "error" in case:
            with pytest.raises((*TEMPLATE_FAILURES, SyntaxError)):
                render(case["template"])
        else:
            assert render(case["template"]) == case["text"]
