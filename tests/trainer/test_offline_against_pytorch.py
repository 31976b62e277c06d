"""SFT, reward models, DPO, KTO, LoRA and the balance loss, against transformers and peft."""

import copy
import json

import pytest
import torch
from ebb_binary import answers, as_overrides, column, json_lines, on_devices, run, tiny_job
from echo_model import write_jsonl
from peft import LoraConfig, PeftModel, get_peft_model
from plain_training import OPTIMIZER, Trained, flat
from random_models import save_random_model
from torch.nn.functional import logsigmoid
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func

STEPS, BATCH, BETA = 2, 3, 0.3
EXCHANGES = [(f"What is {n} + {n * n}?", f"It is {n + n * n}" + "!" * n) for n in range(6)]
# The tiny model's template, with the assistant's part marked for transformers.
MARKED = (
    "{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}"
    " {{ m.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{{ '\\n' }}{% endfor %}"
)


def turns(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


CONVERSATIONS = [
    {"messages": turns(*each) + turns("Sure?", "Yes") * (index % 2)}
    for index, each in enumerate(EXCHANGES)
]
PAIRS = [{"prompt": asked, "chosen": answer, "rejected": "No idea"} for asked, answer in EXCHANGES]
FEEDBACK = [
    {"prompt": asked, "completion": answer, "label": index % 3 > 0}
    for index, (asked, answer) in enumerate(EXCHANGES)
]


def sft_loss(model, tokenizer, records, _start):
    batch = tokenizer.apply_chat_template(
        [each["messages"] for each in records],
        chat_template=MARKED,
        return_assistant_tokens_mask=True,
        return_tensors="pt",
        padding=True,
    )
    labels = batch.input_ids.masked_fill(batch.assistant_masks == 0, -100)
    return model(input_ids=batch.input_ids, labels=labels).loss


def pair_loss(score, tokenizer, records):
    def of(record, side):
        ids = tokenizer(record["prompt"] + record[side] + tokenizer.eos_token).input_ids
        return score(torch.tensor([ids]), len(record["prompt"]))

    margins = [of(each, "chosen") - of(each, "rejected") for each in records]
    return -logsigmoid(torch.stack(margins)).mean()


def reward_loss(model, tokenizer, records, _start):
    return pair_loss(lambda ids, _: model(input_ids=ids).logits[0, 0], tokenizer, records)


def response_logprob(model, ids, prompt):
    rows = model(input_ids=ids).logits[0, prompt - 1 : -1].log_softmax(1)
    return rows.gather(1, ids[0, prompt:, None]).sum()


def dpo_loss(model, tokenizer, records, start):
    def score(ids, prompt):
        return BETA * (
            response_logprob(model, ids, prompt) - response_logprob(start, ids, prompt).detach()
        )

    return pair_loss(score, tokenizer, records)


def kto_loss(model, tokenizer, records, start):
    def log_ratio(prompt, completion):
        ids = torch.tensor([tokenizer(prompt + completion + tokenizer.eos_token).input_ids])
        return (
            response_logprob(model, ids, len(prompt))
            - response_logprob(start, ids, len(prompt)).detach()
        )

    mismatched = [
        log_ratio(each["prompt"], records[i - 1]["completion"]) for i, each in enumerate(records)
    ]
    baseline = torch.stack(mismatched).mean().detach().clamp(min=0)
    losses = []
    for each in records:
        margin = BETA * (log_ratio(each["prompt"], each["completion"]) - baseline)
        losses.append(1 - margin.sigmoid() if each["label"] else 2 * (1 - (-margin).sigmoid()))
    return torch.stack(losses).mean()


LOSSES = {"sft": sft_loss, "reward_model": reward_loss, "dpo": dpo_loss, "kto": kto_loss}


def train(tmp_path, name, algorithm, *overrides):
    records = {"sft": CONVERSATIONS, "kto": FEEDBACK}.get(algorithm, PAIRS)
    data = tmp_path / "data.json"
    data.write_text(json.dumps(records))
    policy = {"path": f"{tmp_path}/start", "init": "pretrained", "optimizer": OPTIMIZER}
    job = {
        "algorithm": {"beta": BETA} | ({"undesirable_weight": 2} if algorithm == "kto" else {}),
        "models": {"policy": policy},
        "data": {"train": str(data), "validation": str(data), "shuffle": False},
        "train": {
            "steps": STEPS,
            "examples_per_step": BATCH,
            "microbatch_tokens": 100,
            "precision": "fp32",
        },
        "memory": {"offload": "all"},
    }
    run(*tiny_job(tmp_path / name, *as_overrides(job), *overrides, name=algorithm))
    return tmp_path / name, records


def replay(folder, records, algorithm, model, extra_loss=lambda records: 0):
    tokenizer = AutoTokenizer.from_pretrained(folder / "policy")
    # Otherwise the embedding of the padding token, which here also ends turns, would not learn.
    model.get_input_embeddings().padding_idx = None
    start = copy.deepcopy(model)
    plain = Trained(model)
    for step in range(STEPS):
        batch = records[step * BATCH : (step + 1) * BATCH]
        loss = LOSSES[algorithm](model, tokenizer, batch, start)
        _, norm = plain.update(loss + extra_loss(batch))
        assert column(folder, "policy/loss")[step] == pytest.approx(loss.item(), rel=1e-3)
        assert column(folder, "policy/grad_norm")[step] == pytest.approx(norm, rel=1e-3)
    validation = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["val/loss"]
    truth = LOSSES[algorithm](model, tokenizer, records, start).item()
    assert validation == pytest.approx(truth, rel=1e-3)
    return start


def assert_moved_alike(exported, model, start):
    assert (flat(exported) - flat(model)).norm() < 2e-3 * (flat(model) - flat(start)).norm()


def kind_of(algorithm):
    scalar = algorithm == "reward_model"
    return AutoModelForSequenceClassification if scalar else AutoModelForCausalLM


@on_devices
@pytest.mark.parametrize(
    ("algorithm", "architecture"),
    [("sft", "qwen3"), ("reward_model", "gpt2"), ("dpo", "llama"), ("kto", "qwen2")],
)
def test_updates_match(tmp_path, device, algorithm, architecture):
    save_random_model(tmp_path / "start", architecture)
    # A reward model gets a new head, which an export without steps shows.
    unchanged, _ = train(tmp_path, "unchanged", algorithm, "train.steps=0")
    model = kind_of(algorithm).from_pretrained(unchanged / "policy")
    folder, records = train(tmp_path, "run", algorithm, f"device={device}")
    start = replay(folder, records, algorithm, model)
    assert (column(folder, "kl")[1] > 0) == (algorithm == "kto")
    assert_moved_alike(kind_of(algorithm).from_pretrained(folder / "policy"), model, start)


@on_devices
@pytest.mark.parametrize(
    ("algorithm", "architecture", "targets"),
    [
        ("sft", "gpt2", None),
        ("dpo", "qwen2", ["q_proj", "v_proj", "up_proj"]),
        ("reward_model", "llama", None),
        ("sft", "qwen3_moe", None),
    ],
)
def test_lora_matches_peft(tmp_path, device, algorithm, architecture, targets):
    save_random_model(tmp_path / "start", architecture, labels=int(algorithm == "reward_model"))
    lora = as_overrides({"models.policy.lora": {"rank": 4, "alpha": 24, "targets": targets}})

    def adapted(folder):
        base = kind_of(algorithm).from_pretrained(tmp_path / "start")
        return PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True).eval()

    model = adapted(train(tmp_path, "unchanged", algorithm, *lora, "train.steps=0")[0])
    folder, records = train(tmp_path, "run", algorithm, *lora, f"device={device}")
    start = replay(folder, records, algorithm, model)
    assert_moved_alike(adapted(folder), model, start)

    ids = torch.arange(40, 60)
    (ours,) = answers("score", folder / "policy", [{"ids": ids.tolist()}])
    logits = adapted(folder)(input_ids=ids[None]).logits[0]
    theirs = logits if "logits" in ours else logits.log_softmax(1)[range(19), ids[1:]]
    assert next(iter(ours.values())) == pytest.approx(theirs.tolist(), abs=1e-4)


@on_devices
@pytest.mark.parametrize("algorithm", ["sft", "dpo"])
def test_an_adapter_of_peft_is_continued_on_its_base(tmp_path, device, algorithm):
    save_random_model(tmp_path / "start", "qwen2")

    def base():
        return AutoModelForCausalLM.from_pretrained(tmp_path / "start")

    config = LoraConfig(
        r=4, lora_alpha=12, target_modules=["k_proj", "down_proj"], init_lora_weights=False
    )
    model = get_peft_model(base(), config).eval()
    model.save_pretrained(tmp_path / "given")
    settings = (f"models.policy.path={tmp_path}/given", f"device={device}")
    folder, records = train(tmp_path, "run", algorithm, *settings)
    start = replay(folder, records, algorithm, model)
    assert_moved_alike(PeftModel.from_pretrained(base(), folder / "adapter"), model, start)
    written = json.loads((folder / "adapter/adapter_config.json").read_text())
    assert written["base_model_name_or_path"] == str(tmp_path / "start")


@pytest.mark.parametrize("algorithm", ["sft", "dpo"])
def test_the_loss_of_each_source(tmp_path, algorithm):
    model = save_random_model(tmp_path / "start", "llama")
    start = copy.deepcopy(model)
    records = CONVERSATIONS if algorithm == "sft" else PAIRS
    parts = {"few": records[:2], "many": records[2:]}
    sources = []
    for name, part in parts.items():
        file = str(write_jsonl(tmp_path / f"{name}.jsonl", part))
        sources.append({"name": name, "train": file, "validation": file})
    mix = {
        "data": {"train": None, "validation": None, "sources": sources},
        "train.examples_per_step": 6,
    }
    folder, _ = train(tmp_path, "run", algorithm, *as_overrides(mix), "--nproc", 2)
    tokenizer = AutoTokenizer.from_pretrained(folder / "policy")
    last = json_lines((folder / "metrics.jsonl").read_text())[-1]
    trained = AutoModelForCausalLM.from_pretrained(folder / "policy")
    Trained(model).update(LOSSES[algorithm](model, tokenizer, records, start))
    for name, part in parts.items():
        assert last[f"source/{name}/examples"] == len(part)
        for prefix, weights in (("", model), ("val/", trained)):
            truth = LOSSES[algorithm](weights, tokenizer, part, start).item()
            assert last[f"{prefix}source/{name}/loss"] == pytest.approx(truth, rel=1e-3)


@on_devices
def test_the_balance_loss_spans_the_whole_batch(tmp_path, device):
    model = save_random_model(tmp_path / "start", "qwen3_moe")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "start")
    losses = []

    def balance(records):
        texts = [each["prompt"] + each[side] for each in records for side in ("chosen", "rejected")]
        outputs = [
            model.model(torch.tensor([ids]), output_router_logits=True).router_logits
            for ids in tokenizer(texts).input_ids
        ]
        layers = [torch.cat(each) for each in zip(*outputs, strict=True)]
        loss = torch.stack([load_balancing_loss_func((each,), 6, 2) for each in layers]).mean()
        losses.append(loss.item())
        return 5 * loss

    settings = ("models.policy.balance_coef=5", f"device={device}")
    folder, records = train(tmp_path, "run", "dpo", *settings)
    start = replay(folder, records, "dpo", model, balance)
    assert column(folder, "policy/balance_loss") == pytest.approx(losses, rel=1e-4)
    assert_moved_alike(AutoModelForCausalLM.from_pretrained(folder / "policy"), model, start)
