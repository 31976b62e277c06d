"""The commands take the adapters that peft saves, and give what peft gives."""

import json
import shutil

import pytest
import torch
from ebb_binary import answers, run
from peft import LoraConfig, get_peft_model
from random_models import edit_json, save_random_model
from safetensors.torch import load_file, save_file
from serving import serving
from transformers import AutoModelForSequenceClassification, AutoTokenizer

IDS = torch.arange(30, 50)
LINES = [{"ids": IDS.tolist()}]
CHAT = [{"role": "user", "content": "When is low tide?"}]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"


def adapt(model, folder, **settings):
    """Saves an adapter on `folder / "base"` in which every trained value has an effect."""
    model.name_or_path = str(folder / "base")
    adapted = get_peft_model(model, LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    adapted.save_pretrained(folder / "adapter")
    return adapted


@torch.no_grad()
def logprobs_of(model):
    logprobs = model(IDS[None]).logits[0].log_softmax(-1)
    return pytest.approx(logprobs[range(len(IDS) - 1), IDS[1:]].tolist(), abs=1e-3)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model = save_random_model(folder / "base", "llama")
    return folder, adapt(model, folder, target_modules="all-linear", task_type="CAUSAL_LM")


@pytest.fixture
def adapter(llama, tmp_path):
    return shutil.copytree(llama[0] / "adapter", tmp_path / "adapter")


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("gpt2", {"target_modules": "all-linear", "fan_in_fan_out": True}),
        ("phi3", {"target_modules": "all-linear", "use_rslora": True}),
        ("llama", {"target_modules": r".*\.[02]\..*\.(v|down)_proj"}),
        ("llama", {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head", "input_layernorm"]}),
        ("qwen3_5_text", {"target_modules": "all-linear"}),
        ("qwen2_moe", {"target_modules": ["shared_expert_gate", "o_proj"]}),
        ("qwen3_moe", {"target_modules": ["q_proj"], "target_parameters": EXPERTS}),
        ("gpt_oss", {"target_modules": [], "target_parameters": EXPERTS}),
    ],
)
def test_scores_are_those_of_peft(tmp_path, architecture, settings):
    adapted = adapt(save_random_model(tmp_path / "base", architecture), tmp_path, **settings)
    [line] = answers("score", tmp_path / "adapter", LINES)
    assert line["logprobs"] == logprobs_of(adapted)
    with adapted.disable_adapter():
        assert line["logprobs"] != logprobs_of(adapted)


def test_adapters_on_a_vision_tower_are_left_out_with_a_warning(tmp_path):
    model = save_random_model(tmp_path / "base", "gemma3")
    adapted = adapt(model, tmp_path, target_modules=["q_proj"])
    result = run("score", "--model", tmp_path / "adapter", lines=LINES)
    assert json.loads(result.stdout)["logprobs"] == logprobs_of(adapted)
    assert "2 tensors are on parts of the model that Ebb does not run" in result.stderr


@pytest.mark.parametrize(("architecture", "labels"), [("qwen3", 0), ("roberta", 3)])
def test_a_classifier_takes_its_head_from_the_adapter(tmp_path, architecture, labels):
    save_random_model(tmp_path / "base", architecture, labels)
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)
    adapted = adapt(model, tmp_path, task_type="SEQ_CLS")
    [line] = answers("score", tmp_path / "adapter", LINES)
    assert line["logits"] == pytest.approx(adapted(IDS[None]).logits[0].tolist(), abs=1e-3)


def test_generate_and_serve_use_the_adapter(llama):
    folder, adapted = llama
    tokenizer = AutoTokenizer.from_pretrained(folder / "base")
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    unused = list(range(len(tokenizer), adapted.config.vocab_size))

    def greedy(**options):
        return adapted.generate(**prompt, max_new_tokens=6, do_sample=False, **options)[0, -6:]

    [line] = answers("generate", folder / "adapter", [{"messages": CHAT}], "--max-new-tokens", 6)
    assert line["ids"] == greedy().tolist()
    with serving(folder / "adapter") as server:
        [choice] = server.chat(messages=CHAT, temperature=0, max_tokens=6)["choices"]
    served = greedy(suppress_tokens=unused or None)
    assert choice["message"]["content"] == tokenizer.decode(served, skip_special_tokens=True)


def test_the_tokenizer_and_the_template_are_the_adapters_if_it_has_them(llama, adapter):
    def tokenize():
        return answers("tokenize", adapter, [{"messages": CHAT}])[0]

    tokenizer = AutoTokenizer.from_pretrained(llama[0] / "base")
    (adapter / "chat_template.jinja").write_text("{{ messages[0].content + eos_token }}")
    assert tokenize()["text"] == CHAT[0]["content"] + tokenizer.eos_token

    tokenizer.add_tokens(["low tide"])
    tokenizer.save_pretrained(adapter)
    (adapter / "chat_template.jinja").unlink()
    truth = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert len(tokenizer) - 1 in truth
    assert tokenize()["ids"] == truth


def test_a_relative_base_starts_at_the_working_directory(llama, adapter):
    folder, adapted = llama
    edit_json(adapter / "adapter_config.json", {"base_model_name_or_path": "./base"})
    result = run("score", "--model", adapter, lines=LINES, cwd=folder)
    assert json.loads(result.stdout)["logprobs"] == logprobs_of(adapted)
    refused = run("score", "--model", adapter, lines=LINES, cwd=adapter, status=2)
    assert 'base_model_name_or_path is "./base": that is neither a folder' in refused.stderr


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_dora", True),
        ("rank_pattern", {"q_proj": 2}),
        ("alpha_pattern", {"q_proj": 2}),
        ("bias", "lora_only"),
        ("peft_type", "IA3"),
        ("task_type", "TOKEN_CLS"),
        ("init_lora_weights", "pissa_niter_4"),
        ("base_model_name_or_path", None),
    ],
)
def test_a_setting_is_refused_by_name(adapter, key, value):
    edit_json(adapter / "adapter_config.json", {key: value})
    message = run("score", "--model", adapter, lines=LINES, status=2).stderr
    assert f"adapter_config.json: {key} is " in message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{QUERY}.lora_A.weight": None}, "q_proj.lora_A.weight' is missing"),
        ({f"{QUERY}.lora_A.weight": torch.ones(4, 32)}, "has shape [4, 32], but the base model"),
        ({f"{QUERY}.lora_magnitude_vector": torch.ones(64)}, "has no place in the base model"),
    ],
)
def test_a_tensor_is_refused_by_name(adapter, changes, message):
    file = adapter / "adapter_model.safetensors"
    tensors = load_file(file) | changes
    save_file({name: each.clone() for name, each in tensors.items() if each is not None}, file)
    assert message in run("score", "--model", adapter, lines=LINES, status=2).stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_on_a_tied_head_is_refused(tmp_path):
    adapt(save_random_model(tmp_path / "base", "qwen3"), tmp_path, target_modules=["lm_head"])
    message = run("score", "--model", tmp_path / "adapter", lines=LINES, status=2).stderr
    assert "which the base model ties together" in message
