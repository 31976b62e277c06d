"""One conversation gives the same ids and loss mask in every spelling and every file format."""

import csv
import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ebb_binary import SHARED, TINY_JOB, TINY_MODEL, answers, run
from transformers import AutoTokenizer

SFT_JOB = TINY_JOB.with_stem("sft")
PUBLISHED = sorted((SHARED / "conformance/chat-templates").glob("*.jinja"))
# The generation tags tell transformers which tokens the assistant writes. Ebb does not need them.
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }};{% endfor %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}:"
    "{% if m.role != 'assistant' or m.weight == 0 %}BODY{% else %}"
    "{% generation %}BODY{% endgeneration %}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
).replace(
    "BODY",
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ m.content }}{% for c in m.tool_calls or [] %}"
    "{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|im_end|>",
)
ROLES = {
    "system": ["system", "developer", "System"],
    "user": ["user", "human", "USER"],
    "assistant": ["assistant", "gpt", "model", "Assistant"],
    "tool": ["tool", "function", "observation"],
}
WORDS = ["tide", "Hull", "é", "😀", '"so"', "a,b", "1\n2", "\\n", "{x}", "<b>"]
TOOL = {
    "name": "tide",
    "description": "Gives the tide",
    "parameters": {"type": "object", "properties": {"port": {"type": "string", "default": None}}},
}
TOOLS = [{"type": "function", "function": TOOL}]


def make_model(folder, template):
    shutil.copytree(TINY_MODEL, folder)
    (folder / "chat_template.jinja").write_text(template)
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<|im_end|>"}
    config = special | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "additional_special_tokens": ["<|im_start|>"],
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    model = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(model | {"max_position_embeddings": 8192}))
    return folder


def draw_conversation(rng):
    """A record in the form that transformers documents."""

    def text():
        return " ".join(rng.choices(WORDS, k=rng.randint(2, 4)))

    record = {"messages": [{"role": "system", "content": text()}] * rng.randint(0, 1)}
    messages = record["messages"]
    for _ in range(rng.randint(1, 3)):
        messages.append({"role": "user", "content": text()})
        if rng.random() < 0.4:
            record["tools"] = TOOLS
            call = {"type": "function", "function": {"name": "tide", "arguments": {"port": text()}}}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "content": text()})
        messages.append({"role": "assistant", "content": text()})
        if rng.random() < 0.3:
            messages[-1]["weight"] = 0
    messages[-1].pop("weight", None)
    if rng.random() < 0.5:
        messages[-1]["reasoning_content"] = text()
    elif rng.random() < 0.5:
        record["chat_template_kwargs"] = {"enable_thinking": False}
    return record


def spell_message(message, rng, think):
    role, content, more = rng.choice(ROLES[message["role"]]), message["content"], {}
    if "weight" in message:
        more |= rng.choice([{"weight": 0}, {"loss": False}, {"loss_mask": 0}, {"train": False}])
    if reasoning := message.get("reasoning_content"):
        field = rng.choice(["reasoning_content", "reasoning", "thinking", None])
        if field:
            more[field] = reasoning
        else:
            content = think.format(reasoning) + content
    if "tool_calls" in message:
        function = message["tool_calls"][0]["function"]
        if rng.random() < 0.5:
            function = function | {"arguments": json.dumps(function["arguments"])}
        content = rng.choice(["", None])
        form = rng.choice(["nested", "flat", "legacy", "turn"])
        if form == "turn":
            role, content = "function_call", json.dumps(function)
        elif form == "legacy":
            more["function_call"] = function
        else:
            nested = {"type": "function", "function": function}
            more["tool_calls"] = [nested if form == "nested" else function]
    elif rng.random() < 0.3:
        cut = rng.randrange(len(content))
        content = [{"type": "text", "text": part} for part in (content[:cut], content[cut:])]
    role_key, content_key = rng.choice([("role", "content"), ("from", "value")])
    return {role_key: role, content_key: content} | more


def spell(record, rng, think):
    """The same record as another user might write it."""
    messages, columns = record["messages"], {}
    if messages[0]["role"] == "system" and rng.random() < 0.5:
        columns[rng.choice(["system", "system_prompt"])] = messages[0]["content"]
        messages = messages[1:]
    plain_start = len(messages) > 2 and messages[0]["role"] == "user" and len(messages[1]) == 2
    if plain_start and rng.random() < 0.5:
        columns["history"] = [[message["content"] for message in messages[:2]]]
        messages = messages[2:]
    if "tools" in record:
        columns |= rng.choice(
            [{"tools": TOOLS}, {"tools": json.dumps(TOOLS)}, {"functions": [TOOL]}]
        )
    if variables := record.get("chat_template_kwargs"):
        columns |= rng.choice([variables, {"chat_template_kwargs": variables}])
    return {"messages": [spell_message(message, rng, think) for message in messages]} | columns


def as_cell(value):
    return value if isinstance(value, str | bool | None) else json.dumps(value)


def write_table(path, records):
    names = sorted({name for record in records for name in record})
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, names, delimiter="," if path.suffix == ".csv" else "\t")
        writer.writeheader()
        writer.writerows({name: as_cell(value) for name, value in each.items()} for each in records)


def json_lists(lists):
    """A column of the type list<arrow.json>."""
    texts = pa.array([[json.dumps(item) for item in each] for each in lists], pa.list_(pa.string()))
    return pa.ListArray.from_arrays(texts.offsets, texts.values.cast(pa.json_()))


def write_parquet(path, records, structs):
    columns = {}
    for name in sorted({name for record in records for name in record}):
        values = [record.get(name) for record in records]
        if name in ("tools", "functions") or (name == "messages" and not structs):
            lists = [json.loads(each) if isinstance(each, str) else each or [] for each in values]
            columns[name] = json_lists(lists)
        else:
            columns[name] = pa.array(values)
    pq.write_table(pa.table(columns), path)


def write_every_format(folder, records, think, rng):
    def spelled():
        return [spell(record, rng, think) for record in records]

    folder.mkdir()
    for name, lines in {"0.jsonl": records, "1.jsonl": spelled(), "2.jsonl": spelled()}.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / "3.json").write_text(json.dumps(spelled(), indent=1))
    write_table(folder / "4.csv", spelled())
    write_table(folder / "5.tsv", spelled())
    write_parquet(folder / "6.parquet", spelled(), structs=False)
    write_parquet(folder / "7.parquet", records, structs=True)
    return sorted(folder.iterdir())


def load_in_every_spelling(tmp_path, template, seed, think):
    """Returns the records and their examples, which must be the same from every file."""
    rng = random.Random(seed)
    records = [draw_conversation(rng) for _ in range(40)]
    model = make_model(tmp_path / "model", template)
    files = write_every_format(tmp_path / "data", records, think, rng)
    settings = [f"models.policy.path={model}", f"data.train={tmp_path}/data/*"]
    result = run("data", SFT_JOB, *settings, "--json", "--count", 1000)
    examples = json.loads(result.stdout)["examples"]
    assert len(examples) == len(files) * len(records)
    for index, example in enumerate(examples):
        file, record = divmod(index, len(records))
        assert example == examples[record], f"record {record + 1} of {files[file]}"
    return records, examples[: len(records)], result.stderr


@pytest.mark.parametrize("seed", [0, 1])
def test_ids_and_mask_are_those_of_transformers(tmp_path, seed):
    think = "<think>\n{}\n</think>\n\n"
    records, examples, log = load_in_every_spelling(tmp_path, TEMPLATE, seed, think)
    assert "leaves out" not in log
    assert "does not reach" not in log
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    for record, example in zip(records, examples, strict=True):
        expected = tokenizer.apply_chat_template(
            record["messages"], tools=record.get("tools"), return_assistant_tokens_mask=True
        )
        assert example["ids"] == expected["input_ids"]
        assert example["loss_mask"] == expected["assistant_masks"]


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.stem)
def test_published_template(tmp_path, path):
    template = path.read_text()
    think = "<think>\n{}\n</think>\n\n" if "<think>" in template else "<think>{}</think>"
    records, examples, log = load_in_every_spelling(tmp_path, template, 2, think)
    assert ("leaves out tool calls" in log) == ("tool_calls" not in template)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    for record, example in zip(records, examples, strict=True):
        last = record["messages"][-1]
        last["content"] = (
            think.format(last.pop("reasoning_content")) if "reasoning_content" in last else ""
        ) + last["content"]
        if "tools" in record and "tool_call.id" in template:
            continue  # transformers refuses calls without ids, which Ebb adds.
        text = tokenizer.apply_chat_template(
            record["messages"],
            tools=record.get("tools"),
            tokenize=False,
            **record.get("chat_template_kwargs", {}),
        )
        assert example["ids"] == tokenizer(text.removesuffix("\n")).input_ids


def test_tokenize_reads_every_spelling(tmp_path):
    rng = random.Random(3)
    model = make_model(tmp_path / "model", TEMPLATE)
    records = [draw_conversation(rng) for _ in range(40)]
    lines = [spell(record, rng, "<think>\n{}\n</think>\n\n") for record in records]
    tokenizer = AutoTokenizer.from_pretrained(model)
    for record, answer in zip(records, answers("tokenize", model, lines), strict=True):
        expected = tokenizer.apply_chat_template(
            record["messages"], tools=record.get("tools"), continue_final_message=True
        )
        assert answer["ids"] == expected["input_ids"]
