"""The openai package, unchanged, against `ebb serve`."""

import json
from contextlib import contextmanager

import pytest
import torch
from ebb_binary import SHARED
from huggingface_hub import hf_hub_download
from serving import HELLO, save_scripted_model, serving
from transformers import AutoModelForCausalLM, AutoTokenizer

openai = pytest.importorskip("openai")

QWEN3_TEMPLATE = SHARED / "conformance/chat-templates/Qwen-Qwen3-0.6B.jinja"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
TOKEN_IDS = {"return_token_ids": True}

REASONING = "<think>\nNot <tool_call>{}</tool_call> yet.\n</think>\n\n"
CALLING = [
    *("<think>", "\nNot <tool_call>{}</tool_call> yet.\n", "</think>", "\n\nI will look."),
    *("\n<tool", '_call>\n{"name": "weather", "arguments": {"city": "Köln"}}\n', "</tool_call>"),
    *("\n<tool_call>", '\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'),
]


@contextmanager
def client_of(model, *options):
    with (
        serving(model, *options) as server,
        openai.OpenAI(base_url=server.base_url, api_key=server.key, max_retries=0) as client,
    ):
        yield client


def whole_and_streamed(client, **request):
    """The second completion is put together from its chunks by the package."""
    request |= {"model": client.models.list().data[0].id}
    whole = client.chat.completions.create(**request)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    usage = {"include_usage": True}
    for chunk in client.chat.completions.create(**request, stream=True, stream_options=usage):
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
        state.handle_chunk(chunk)
    return whole, state.current_completion_snapshot


def test_a_published_model_answers_as_in_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {type(error).__name__}")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    output = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)
    ids = output[0, len(prompt) :].tolist()
    assert ids[-1] == tokenizer.eos_token_id

    with client_of(name) as client:
        whole, streamed = whole_and_streamed(
            client, messages=messages, temperature=0, logprobs=True, extra_body=TOKEN_IDS
        )
    assert (whole.prompt_token_ids, whole.choices[0].token_ids) == (prompt, ids)
    for completion in (whole, streamed):
        [choice] = completion.choices
        assert choice.message.content == tokenizer.decode(ids[:-1])
        assert choice.finish_reason == "stop"
        assert [bytes(each.bytes).decode() for each in choice.logprobs.content] == [
            tokenizer.decode([token]) for token in ids
        ]
        usage = completion.usage
        assert (usage.prompt_tokens, usage.completion_tokens) == (len(prompt), len(ids))


@pytest.mark.skipif(not QWEN3_TEMPLATE.exists(), reason="no conformance files")
def test_tool_calls_go_out_and_come_back_under_qwen3s_template(tmp_path):
    save_scripted_model(tmp_path, CALLING, special=["</think>", "</tool_call>"])
    with client_of(tmp_path, "--chat-template", QWEN3_TEMPLATE) as client:
        whole, streamed = whole_and_streamed(client, messages=HELLO, tools=TOOLS)
        for [choice] in (whole.choices, streamed.choices):
            assert choice.finish_reason == "tool_calls"
            assert choice.message.content == REASONING + "I will look."
            calls = choice.message.tool_calls
            assert [
                (each.function.name, json.loads(each.function.arguments)) for each in calls
            ] == [
                ("weather", {"city": "Köln"}),
                ("weather", {"city": "Oslo"}),
            ]
            assert calls[0].id != calls[1].id

        turn = whole.choices[0].message
        results = [{"role": "tool", "tool_call_id": each.id, "content": "9"} for each in calls]
        tokenizer = AutoTokenizer.from_pretrained(tmp_path)
        for later in (results, [*results, *HELLO]):  # The template then cuts the reasoning.
            reply = client.chat.completions.create(
                model=whole.model,
                messages=[*HELLO, turn, *later],
                tools=TOOLS,
                extra_body=TOKEN_IDS,
            )
            expected = tokenizer.apply_chat_template(
                [*HELLO, turn.to_dict(), *later],
                tools=TOOLS,
                chat_template=QWEN3_TEMPLATE.read_text(),
                add_generation_prompt=True,
            )
            assert reply.prompt_token_ids == expected.input_ids

        for changes, pieces, reason in [
            ({"tool_choice": "none"}, CALLING, "stop"),
            ({"max_tokens": 5}, CALLING[:5], "length"),
        ]:
            for completion in whole_and_streamed(client, messages=HELLO, tools=TOOLS, **changes):
                [choice] = completion.choices
                assert (choice.message.content, choice.finish_reason) == ("".join(pieces), reason)
                assert not choice.message.tool_calls


def test_stops_token_ids_and_errors(tmp_path):
    # The tiny tokenizer spells the two bytes of "é" as these two tokens.
    pieces = ["Caf", "Ã", "©", "<|pause|>", " au <an", "swer> lait"]
    save_scripted_model(tmp_path, pieces, special=["<|pause|>"])
    ids = AutoTokenizer.from_pretrained(tmp_path).convert_tokens_to_ids(pieces)
    with client_of(tmp_path) as client:
        for extra, text, count in [
            ({}, "Café au <answer> lait", 7),
            ({"skip_special_tokens": False}, "Café<|pause|> au <answer> lait", 7),
            ({"stop": ["lait", "<answer>"]}, "Café au ", 6),
            ({"stop": "<answer>", "include_stop_str_in_output": True}, "Café au <answer>", 6),
            ({"stop": "<another>"}, "Café au <answer> lait", 7),
            ({"stop": "<|pause|>"}, "Café", 4),
            ({"stop_token_ids": [ids[2]]}, "Caf\ufffd", 3),
        ]:
            for completion in whole_and_streamed(client, messages=HELLO, n=2, extra_body=extra):
                assert [each.message.content for each in completion.choices] == [text, text]
                assert [each.finish_reason for each in completion.choices] == ["stop", "stop"]
                assert completion.usage.completion_tokens == 2 * count

        # These are the parameters that NeMo Gym sends.
        request = {"model": str(tmp_path), "messages": HELLO, "max_tokens": 3, "logprobs": True}
        request["extra_body"] = TOKEN_IDS | {"return_tokens_as_token_ids": True}
        whole = client.chat.completions.create(**request, top_logprobs=0)
        entries = whole.choices[0].logprobs.content
        assert [each.token for each in entries] == [f"token_id:{token}" for token in ids[:3]]
        chunks = list(client.chat.completions.create(**request, stream=True))
        assert chunks[0].prompt_token_ids == whole.prompt_token_ids
        assert [token for chunk in chunks for token in chunk.choices[0].token_ids] == ids[:3]

        with pytest.raises(openai.BadRequestError) as refusal:
            client.chat.completions.create(**request, presence_penalty=1, stream=True)
        assert refusal.value.param == "presence_penalty"
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()
