"""Every registered decoder goes through offloading, each layout, LoRA and a resume.

A family joins by its entry in `random_models.DECODERS`. One short GRPO run on one rank is checked
against transformers, and the other runs are checked against that one.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from ebb_binary import BINARY, as_overrides, column, json_lines, run
from grpo_jobs import GROUP, write_job
from peft import PeftModel
from plain_training import OPTIMIZER
from random_models import ARCHITECTURES, DECODERS, language_model_class, save_random_model
from rank_processes import finish, start, world_of
from running_jobs import results
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer

# The first entry of each model_type stands for it.
FAMILIES = {model_type: name for name, (model_type, _) in reversed(DECODERS.items())}
LAYOUTS = {
    "tensor": {"parallel.tensor": 2, "train.recompute": "selective"},
    "pipeline": {"parallel.pipeline": 2, "train.recompute": "full"},
    "sharded": {"parallel.sharding": "full"},
}
# These wrap a text model that goes through the layouts on its own.
WRAPPERS = {"gemma3", "qwen3_5", "qwen3_5_moe"}
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]


@dataclass
class Family:
    model_type: str
    folder: Path

    def train(self, name, settings, ranks=1):
        """Starting a process is most of a run's time, so the ranks start without a launcher."""
        output = self.folder / name
        overrides = as_overrides({"output_dir": str(output)} | settings)
        command = (BINARY, "train", self.folder / "job.yaml", *overrides)
        if ranks == 1:
            return output, finish([start(*command)])[0]
        world = world_of(ranks)
        logs = finish([start(*command, **world, RANK=str(rank)) for rank in range(ranks)])
        return output, logs[0]

    def load(self, name):
        kind = language_model_class(AutoConfig.from_pretrained(self.folder / name))
        model, report = kind.from_pretrained(
            self.folder / name, attn_implementation="eager", output_loading_info=True
        )
        assert not any(report.values())
        return model

    def grpo_loss(self, model, samples):
        """A loss with the gradient of GRPO's, for samples that come from this very model."""
        tokens = len(AutoTokenizer.from_pretrained(self.folder / "model"))
        rewards = torch.tensor([float(sample["reward"]) for sample in samples]).view(-1, GROUP)
        advantages = (rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-6)
        means = []
        for sample in samples:
            response = sample["response_ids"]
            logits = model(torch.tensor([sample["prompt_ids"] + response])).logits[0]
            logprobs = logits[-len(response) - 1 : -1, :tokens].log_softmax(-1)
            means.append(logprobs[range(len(response)), response].mean())
        return -(advantages.flatten() * torch.stack(means)).mean()


def samples_of(folder, step):
    samples = json_lines((folder / "samples.jsonl").read_text())
    return [sample for sample in samples if sample["step"] == step]


def assert_moved_alike(weights, truth, initial):
    """Each tensor is within 1% of how far training moved it."""
    assert weights.keys() == truth.keys()
    for name, tensor in truth.items():
        assert (weights[name] - tensor).norm() <= 0.01 * (tensor - initial[name]).norm(), name


@pytest.fixture(scope="module", params=sorted(FAMILIES))
def family(request, tmp_path_factory):
    """A folder with a model, a job, and the run `plain` of that job on one rank."""
    folder = tmp_path_factory.mktemp(request.param)
    save_random_model(folder / "model", FAMILIES[request.param])
    write_job(folder, kl_coef=0, max_new_tokens=5)
    family = Family(request.param, folder)
    family.train("plain", {"memory.offload": "none", "checkpoint": {"every": 1, "keep": 2}})
    return family


def test_every_registered_family_has_an_entry(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unknown"}')
    (tmp_path / "model.safetensors").touch()
    message = run("score", "--model", tmp_path, status=2).stderr
    registered = re.findall(r"\w+", message.partition("supported are")[2].splitlines()[0])
    assert set(registered) - {"and"} == {model_type for model_type, _ in ARCHITECTURES.values()}
    # An entry outside DECODERS must be an encoder, which is never trained.
    assert set(registered) - {"and"} - set(FAMILIES) == {"bert", "distilbert", "roberta"}


def test_training_is_that_of_transformers(family):
    model = family.load("model")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03, eps=0.01)
    for step, norm in enumerate(column(family.folder / "plain", "policy/grad_norm"), 1):
        optimizer.zero_grad()
        family.grpo_loss(model, samples_of(family.folder / "plain", step)).backward()
        truth = torch.nn.utils.clip_grad_norm_(model.parameters(), OPTIMIZER["max_grad_norm"])
        assert norm > 0
        assert norm == pytest.approx(truth.item(), rel=1e-3)
        optimizer.step()
    exported, initial = (family.load(name).state_dict() for name in ("plain/policy", "model"))
    assert_moved_alike(exported, model.state_dict(), initial)


def test_offloading_and_a_resume_change_no_bit(family):
    shutil.copytree(family.folder / "plain", family.folder / "resumed")
    for later in ("checkpoints/step-2", "policy"):
        shutil.rmtree(family.folder / "resumed" / later)
    settings = {"memory.offload": "all", "memory.stream_layers": "always"}
    folder, log = family.train("resumed", settings)
    assert "step 2/2" in log
    assert "step 1/2" not in log
    assert results(folder) == results(family.folder / "plain")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_agrees_with_one_rank(family, layout):
    if family.model_type in WRAPPERS:
        pytest.skip("its text model has this test")
    settings, ranks = LAYOUTS[layout], 2
    if (family.model_type, layout) == ("gemma4", "pipeline"):
        command = ("plan", family.folder / "job.yaml", "--nproc", 2, *as_overrides(settings))
        assert "per-layer embeddings, which do not cross" in run(*command, status=2).stderr
        settings, ranks = settings | {"parallel.pipeline": 1}, 1
    folder, _ = family.train(layout, settings, ranks)
    plain = family.folder / "plain"
    tokens = [column(each, "response_ids", "samples.jsonl") for each in (folder, plain)]
    assert tokens[0] == tokens[1]
    norms = column(folder, "policy/grad_norm")
    assert norms == pytest.approx(column(plain, "policy/grad_norm"), rel=1e-3)
    models = (f"{layout}/policy", "plain/policy", "model")
    assert_moved_alike(*(family.load(name).state_dict() for name in models))


def test_lora_gives_an_adapter_for_peft_and_the_same_model_merged(family):
    lora = {"models.policy.lora": {"rank": 4, "alpha": 64}}
    folder, _ = family.train("lora", lora)
    adapted = PeftModel.from_pretrained(family.load("model"), folder / "adapter")
    stored = load_file(folder / "adapter/adapter_model.safetensors")
    assert len(stored) == sum("lora_" in name for name in adapted.state_dict())
    assert all(tensor.any() for tensor in stored.values())
    merged = adapted.merge_and_unload().state_dict()
    exported, initial = (family.load(name).state_dict() for name in ("lora/policy", "model"))
    assert_moved_alike(exported, merged, initial)


@pytest.mark.parametrize(
    ("family", "targets", "layout"),
    [
        ("gpt_oss", EXPERTS, {"parallel.tensor": 2}),
        ("qwen3_moe", ["q_proj", *EXPERTS], {"parallel.expert": 2, "parallel.sharding": "full"}),
        ("qwen3_5_moe", EXPERTS[1:], None),
        ("gemma4_text", EXPERTS[:1], None),
    ],
    indirect=["family"],
    ids=["tensor", "expert", "down", "gate_up"],
)
def test_lora_on_experts_trains_as_in_peft(family, targets, layout):
    lora = {"models.policy.lora": {"rank": 4, "alpha": 64, "targets": targets}}
    settings = lora | (layout or {}) | {"checkpoint": {"every": 1, "keep": 2}}
    folder, _ = family.train("experts", settings, ranks=2 if layout else 1)
    run("export", folder / "checkpoints/step-1", folder / "first", "--adapter")
    # Both of an adapter's matrices have a gradient from the second step on.
    first = PeftModel.from_pretrained(family.load("model"), folder / "first", is_trainable=True)
    family.grpo_loss(first, samples_of(folder, 2)).backward()
    truth = torch.nn.utils.clip_grad_norm_(first.parameters(), 1)
    assert column(folder, "policy/grad_norm")[1] == pytest.approx(truth.item(), rel=1e-3)

    adapted = PeftModel.from_pretrained(family.load("model"), folder / "adapter")
    merged = adapted.merge_and_unload().state_dict()
    exported, initial = (family.load(name).state_dict() for name in ("experts/policy", "model"))
    assert_moved_alike(exported, merged, initial)
    for name, tensor in exported.items():
        is_target = name.removesuffix(".weight").endswith(tuple(targets))
        assert torch.equal(tensor, initial[name]) != is_target, name
