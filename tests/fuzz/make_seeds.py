"""Writes each fuzzer's first inputs, and a dictionary of its parser's words, into a folder."""

import csv
import io
import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {
    "job": ["trainer/config/*.cpp", "trainer/rl/options.cpp"],
    "model": ["data/tokenizer/*.cpp", "model/files/architectures.cpp", "model/files/config_*"],
    "records": ["data/records/*.cpp"],
    "request": ["episodes/chat_request.cpp", "data/datasets/messages.*"],
    "template": ["data/chat/**/*.cpp"],
    "tool_calls": ["episodes/tool_call*", "data/chat/conventions.h"],
    "weights": ["model/files/safetensors_header.*"],
}


def found(*patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in ROOT.glob(pattern))


def section(name: str, text: str) -> str:
    """One file of an input. See input_folder.h."""
    return f"==> {name} <==\n{text}"


def jobs() -> list[str]:
    base = section("ppo.yaml", (ROOT / "configs/tiny/ppo.yaml").read_text())
    texts = [path.read_text() for path in found("configs/tiny/*.yaml", "examples/*/*.yaml")]
    overrides = section("overrides", "rewards.1={<<: &a {rule: exact}, name: b}\nseed=${A:1e3}\n")
    return [text + base * ("includes" in text) + last for text in texts for last in ("", overrides)]


def models() -> list[str]:
    files = found("configs/*/*/config.json", "configs/tiny/llama/tokenizer*.json")
    tiny = "".join(section(path.name, path.read_text()) for path in files[-2:])
    own = [path.read_text() for path in found("tests/fuzz/seeds/*")]
    return [section(path.name, path.read_text()) for path in files] + [tiny, *own]


def records() -> list[str]:
    seeds = []
    for path in found("configs/tiny/*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)[:2]
        rows = [json.loads(line) for line in lines]
        columns = {name: [row.get(name) for row in rows] for name in rows[0]}
        table = io.StringIO()
        csv.writer(table).writerows([[*columns, "n"], *([*row.values(), 1] for row in rows)])
        seeds += [section("d.jsonl", "".join(lines)), section("d.csv", table.getvalue())]
        seeds += [json.dumps(form) for form in (rows, columns, {"data": rows})]
    return seeds


def requests() -> list[str]:
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Größe?"}]},
        {"role": "assistant", "content": "<think>a</think>b", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
        {"role": "assistant", "content": "It is", "reasoning_content": "c"},
    ]
    tool = {"type": "function", "function": {"name": "f", "parameters": {}, "strict": False}}
    extras = [
        {"tools": [tool], "tool_choice": "auto", "chat_template_kwargs": {"enable_thinking": True}},
        {"temperature": 0.5, "top_p": 1, "top_k": -1, "n": 2, "seed": 1, "max_tokens": 9},
        {"stop": ["a"], "stop_token_ids": [1], "stream_options": {"include_usage": True}},
        {"continue_final_message": True, "logit_bias": {}},
    ]
    return [json.dumps({"messages": messages} | extra) for extra in extras] + ['{"prompt": "a"}']


def templates() -> list[str]:
    cases = (ROOT / "tests/data/chat/jinja_cases.jsonl").read_text().split("\n")
    named = {"chat_template": [{"name": "default", "template": "{{ bos_token }}"}]}
    return [
        *(json.loads(case)["template"] for case in cases if case),
        *(path.read_text() for path in found("configs/tiny/*/*.jinja")),
        section("tokenizer_config.json", json.dumps(named)),
    ]


def tool_calls() -> list[str]:
    parameters = "".join(f"<parameter={key}>\nNone\n</parameter>\n" for key in "abc")
    return [
        '<think>é</think>a\n<tool_call>\n{"name": "f", "arguments": {"a": "\\""}}\n</tool_call>',
        f"a\n<tool_call>\n<function=f>\n{parameters}</function>\n</tool_call>",
        '<|python_tag|>{"name": "f", "parameters": {}}; {"name": "g", "parameters": "{}"}',
        "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>1</arg_value>\n</tool_call>",
        '<|channel>thought\na<channel|><|tool_call>call:f{a:[<|"|>é<|"|>,{b:1}]}<tool_call|>',
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.f <|constrain|>json<|message|>{"a": 1}<|call|>',
        "<|channel|>final<|message|>a<|return|> to=f<|message|>{}",
        "<function_calls>f(a='\\x41\\'', b={\"c\": [None, 1.5]})\ng()</function_calls>",
        '<|tool_call|>[{"name": "f", "arguments": {}}, {"name": "g"}]<|/tool_call|>',
    ]


def weights() -> list[str]:
    header = {
        "a": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]},
        "b": {"dtype": "F32", "shape": [], "data_offsets": [8, 12]},
    }
    return [json.dumps(header) + "\0" * 12, json.dumps({"weight_map": {"a": "a.safetensors"}})]


def main() -> None:
    folder = Path(sys.argv[1])
    makers = [jobs, models, records, requests, templates, tool_calls, weights]
    for (target, patterns), make in zip(SOURCES.items(), makers, strict=True):
        (folder / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / target / f"seed-{number}").write_text(seed)
        source = "".join(path.read_text() for path in found(*patterns))
        words = sorted(set(re.findall(r'"[\w.<>=!{}%*/$|-]{2,40}"', source, re.ASCII)))
        (folder / f"{target}.dict").write_text("\n".join(words) + "\n")


if __name__ == "__main__":
    main()
