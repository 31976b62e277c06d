"""`ebb data` shows what the model will see, and `data.chat_template` changes it."""

import json

from ebb_binary import TINY_JOB, answers, run, tiny_job


def show(tmp_path, name, records, *arguments, status=0):
    file = tmp_path / "data.jsonl"
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    settings = [f"data.train={file}", "models.policy.init=pretrained"]  # It has no weights.
    return run("data", TINY_JOB.with_stem(name), *settings, *arguments, status=status)


def test_trained_tokens_are_marked_and_control_characters_are_text(tmp_path):
    records = [{"prompt": "a\x1b[2J⟦", "completion": "b" * size} for size in range(1, 11)]
    lines = show(tmp_path, "sft", records, "-n", 1).stdout.splitlines()
    assert lines[:2] == [
        "--- example 1: 10 tokens, 2 trained",
        "a\\x1b[2J\\u27e6⟦b<|endoftext|>⟧",
    ]
    assert lines[3].startswith("data.train has 10 examples")
    assert [line.split() for line in lines[4:]] == [
        ["min", "median", "p90", "p99", "max", "total"],
        ["tokens", "10", "14", "18", "19", "19", "145"],
        ["trained", "2", "6", "10", "11", "11", "65"],
    ]


def test_pairs_and_prompts(tmp_path):
    pair = [{"prompt": "ab", "chosen": "c", "rejected": "de"}]
    shown = json.loads(show(tmp_path, "dpo", pair, "--json").stdout)["examples"][0]
    assert shown["chosen"]["loss_mask"] == [0, 0, 1, 1]
    assert shown["rejected"]["text"] == "abde<|endoftext|>"
    text = show(tmp_path, "grpo", [{"prompt": "ab", "label": 7}]).stdout
    assert text.startswith("--- example 1: 2 tokens, label 7\nab⟦⟧\n")


def test_missing_data_is_refused(tmp_path):
    records = [{"text": "ab"}]
    assert "data.validation" in show(tmp_path, "sft", records, "--validation", status=2).stderr
    absent = ["data.train=absent.jsonl", "data.max_tokens=9"]
    assert "absent.jsonl" in show(tmp_path, "sft", records, *absent, status=2).stderr


def test_another_template_mends_lost_tool_calls_and_is_exported(tmp_path):
    call = {"type": "function", "function": {"name": "tide", "arguments": {}}}
    question = {"role": "user", "content": "Hull?"}
    records = [{"messages": [question, {"role": "assistant", "tool_calls": [call]}]}]
    log = show(tmp_path, "sft", records).stderr
    assert "1 of 1 records: the chat template leaves out tool calls" in log
    assert "data.chat_template" in log

    template = tmp_path / "tools.jinja"
    template.write_text(
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
        "{% for c in m.tool_calls or [] %}{{ c.function.name }}(){% endfor %}{{ eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    setting = f"data.chat_template={template}"
    result = show(tmp_path, "sft", records, setting)
    assert "[assistant]⟦tide()<|endoftext|>⟧" in result.stdout
    assert "leaves out" not in result.stderr

    run(*tiny_job(tmp_path / "run", setting, "train.steps=1", name="sft"))
    run("export", tmp_path / "run", tmp_path / "exported")
    for model in (tmp_path / "run/policy", tmp_path / "exported"):
        [answer] = answers("tokenize", model, [{"messages": [question]}])
        assert answer["text"] == "[user]Hull?<|endoftext|>[assistant]"
