"""Reward models with a template or a head of their own, against transformers."""

import json

import pytest
import torch
from ebb_binary import TINY_JOB, json_lines, run, tiny_job
from echo_model import write_jsonl
from random_models import edit_json, save_random_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

ONE_STEP = ("train.steps=1", "rollout.prompts_per_step=1")
QUESTION = [{"role": "user", "content": "When is low tide?"}]
OWN_TEMPLATE = "{% for m in messages %}[{{ m.role | upper }}] {{ m.content }};{% endfor %}"


def judge_samples(folder, prompt, *overrides, **settings):
    data = write_jsonl(folder / "data.jsonl", [{"prompt": prompt}])
    reward = json.dumps([{"model": str(folder / "judge")} | settings])
    job = tiny_job(
        folder / "run", *ONE_STEP, f"data.train={data}", f"rewards={reward}", name="grpo"
    )
    log = run(*job, *overrides).stderr
    return json_lines((folder / "run/samples.jsonl").read_text()), log


def last_output(model, ids):
    return model.score(model.model(torch.tensor([ids])).last_hidden_state)[0, -1, 0].item()


@pytest.mark.parametrize(
    ("prompt", "template", "setting", "renders", "warns"),
    [
        (QUESTION, OWN_TEMPLATE, "auto", True, False),
        (QUESTION, OWN_TEMPLATE, "ids", False, True),
        (QUESTION, None, "auto", False, False),
        (QUESTION[0]["content"], OWN_TEMPLATE, "auto", False, True),
        (QUESTION[0]["content"], OWN_TEMPLATE, "chat", True, False),
    ],
)
def test_a_judge_reads_its_own_template(tmp_path, prompt, template, setting, renders, warns):
    model = save_random_model(tmp_path / "judge", "llama", labels=1)
    if template:
        (tmp_path / "judge/chat_template.jinja").write_text(template)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "judge")
    samples, log = judge_samples(tmp_path, prompt, input=setting)
    assert ("rewards.0.input to chat" in log) == warns
    for sample in samples:
        ids = sample["prompt_ids"] + sample["response_ids"]
        if renders:
            answer = {"role": "assistant", "content": sample["response"]}
            ids = tokenizer.apply_chat_template([*QUESTION, answer]).input_ids
        truth = model(torch.tensor([ids])).logits.item()
        assert sample["reward"] == pytest.approx(truth, abs=1e-4)


def test_a_judge_keeps_the_template_that_the_job_replaces_for_the_policy(tmp_path):
    model = save_random_model(tmp_path / "judge", "llama", labels=1)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "judge")
    (tmp_path / "other.jinja").write_text(OWN_TEMPLATE)
    samples, _ = judge_samples(tmp_path, QUESTION, f"data.chat_template={tmp_path}/other.jinja")
    for sample in samples:
        answer = {"role": "assistant", "content": sample["response"]}
        ids = tokenizer.apply_chat_template([*QUESTION, answer]).input_ids
        assert sample["reward"] == pytest.approx(model(torch.tensor([ids])).logits.item(), abs=1e-4)


OPENRLHF = {"architectures": ["RewardModel"], "mean": 0.5, "std": 4.0}


def save_judge(folder, config, head="score"):
    """A model with a head of one row, whose config states no number of labels."""
    model = save_random_model(folder, "llama", labels=1)
    edit_json(folder / "config.json", config, without=("id2label", "label2id", "num_labels"))
    weights = load_file(folder / "model.safetensors")
    weights[f"{head}.weight"] = weights.pop("score.weight")
    save_file({name: each.clone() for name, each in weights.items()}, folder / "model.safetensors")
    return model


@pytest.mark.parametrize(
    ("config", "head", "settings", "normalized"),
    [
        ({"pad_token_id": None}, "score", {}, False),
        (OPENRLHF | {"normalize_reward": True}, "value_head", {}, True),
        (OPENRLHF | {"normalize_reward": True}, "score", {"normalize": False}, False),
        (OPENRLHF | {"value_head_prefix": "v"}, "v", {"normalize": True}, True),
    ],
)
def test_a_head_of_one_row_needs_no_label_count(tmp_path, config, head, settings, normalized):
    model = save_judge(tmp_path / "judge", config, head)
    samples, _ = judge_samples(tmp_path, QUESTION, **settings)
    for sample in samples:
        truth = last_output(model, sample["prompt_ids"] + sample["response_ids"])
        truth = (truth - 0.5) / 4 if normalized else truth
        assert sample["reward"] == pytest.approx(truth, abs=1e-4)


def test_an_openrlhf_model_scores_a_final_pad_token(tmp_path):
    model = save_judge(tmp_path, OPENRLHF, "value_head")
    ids = [5, 6, model.config.pad_token_id]
    logits = json.loads(run("score", "--model", tmp_path, lines=[{"ids": ids}]).stdout)["logits"]
    assert logits == pytest.approx([last_output(model, ids)], abs=1e-4)


def test_a_critic_with_no_label_count_is_exported_with_one(tmp_path):
    save_judge(tmp_path / "judge", {})
    critic = f"models.critic.path={tmp_path}/judge"
    run("train", TINY_JOB, f"output_dir={tmp_path}/run", "device=cpu", "train.steps=1", critic)
    run("export", tmp_path / "run", tmp_path / "critic", "--role", "critic")
    exported = AutoModelForSequenceClassification.from_pretrained(tmp_path / "critic")
    assert exported.config.num_labels == 1
