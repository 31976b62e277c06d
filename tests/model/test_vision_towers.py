"""A folder that wraps a text model with a vision tower trains the first, and keeps the second."""

import pytest
import torch
from ebb_binary import as_overrides, run, tiny_job
from random_models import save_random_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText

PROCESSOR = '{"image_seq_length": 256}'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A model under the names of the published files, and a run of it with a checkpoint."""
    root = tmp_path_factory.mktemp("vision")
    model = save_random_model(root / "model", "gemma3")
    tensors = {
        name.replace("model.language_model.", "language_model.model.")
        .replace("model.vision_tower.", "vision_tower.vision_model.")
        .removeprefix("model."): tensor
        for name, tensor in model.state_dict().items()
        if name != "lm_head.weight"
    }
    save_file(tensors, root / "model/model.safetensors")
    (root / "model/processor_config.json").write_text(PROCESSOR)
    job = {
        "models.policy": {"path": str(root / "model"), "init": "pretrained"},
        "train.steps": 1,
        "checkpoint.every": 1,
    }
    run(*tiny_job(root / "run", *as_overrides(job), name="sft"))
    return root, model


def test_the_export_has_a_new_text_model_and_the_old_tower(project):
    root, model = project
    exported, report = AutoModelForImageTextToText.from_pretrained(
        root / "run/policy", output_loading_info=True
    )
    assert not any(report.values())
    for name, tensor in exported.state_dict().items():
        is_text = "language_model" in name or "lm_head" in name
        assert torch.equal(tensor, model.state_dict()[name]) != is_text, name
    assert (root / "run/policy/processor_config.json").read_text() == PROCESSOR


def test_the_export_of_a_checkpoint_takes_the_tower_from_the_base(project, tmp_path):
    root, _ = project
    command = ("export", root / "run/checkpoints/step-1", tmp_path / "out")
    (root / "model").rename(root / "moved")
    try:
        assert "Name it with --base" in run(*command, status=2).stderr
        run(*command, "--base", root / "moved")
    finally:
        (root / "moved").rename(root / "model")
    files = [each / "model.safetensors" for each in (tmp_path / "out", root / "run/policy")]
    torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0)
    assert (tmp_path / "out/processor_config.json").read_text() == PROCESSOR


@pytest.mark.parametrize(
    ("architecture", "unread"),
    [
        ("qwen3_5_moe", "mtp.layers.0.mlp.experts.gate_up_proj"),
        ("gemma4", "model.language_model.layers.5.self_attn.k_proj.weight"),
    ],
)
def test_an_export_keeps_every_tensor_under_its_name(tmp_path, architecture, unread):
    save_random_model(tmp_path / "model", architecture, save_original_format=False)
    stored = load_file(tmp_path / "model/model.safetensors") | {unread: torch.randn(2, 4, 3)}
    save_file(stored, tmp_path / "model/model.safetensors")
    policy = {"path": str(tmp_path / "model"), "init": "pretrained", "optimizer": {"lr": 0}}
    job = {"models.policy": policy, "train.steps": 1}
    run(*tiny_job(tmp_path / "run", *as_overrides(job), name="sft"))
    exported = load_file(tmp_path / "run/policy/model.safetensors")
    torch.testing.assert_close(exported, stored, rtol=0, atol=0)


def test_an_image_is_refused(project):
    lines = [{"messages": [{"role": "user", "content": [{"type": "image", "url": "a.png"}]}]}]
    result = run("generate", "--model", project[0] / "model", lines=lines, status=2)
    assert 'a part of type "image"' in result.stderr
