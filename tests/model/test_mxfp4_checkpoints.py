"""The experts of gpt-oss in MXFP4 are dequantized as transformers dequantizes them."""

import shutil

import pytest
import torch
from ebb_binary import run
from quantized_models import assert_streams_from_its_files, export_in_bf16
from random_models import edit_json, save_random_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Mxfp4Config

DOWN = "model.layers.0.mlp.experts.down_proj"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mxfp4")
    save_random_model(folder, "gpt_oss")
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = (experts, outputs, inputs // 32)
        tensors[name + "_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[name + "_scales"] = torch.randint(119, 124, blocks, dtype=torch.uint8)
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", {"quantization_config": {"quant_method": "mxfp4"}})
    return folder


def test_the_export_is_in_bf16_and_states_no_quantization(folder, tmp_path):
    """Two tensor ranks cut each block of the down projection in half."""
    exported = export_in_bf16(folder, tmp_path)
    truth = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, quantization_config=Mxfp4Config(dequantize=True)
    )
    torch.testing.assert_close(exported, truth.state_dict(), rtol=0, atol=0)


def test_a_frozen_model_streams_from_its_mxfp4_files(folder, tmp_path):
    assert_streams_from_its_files(folder, tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: tensors.pop(DOWN + "_scales"),
        lambda tensors: tensors.update(
            {DOWN + "_scales": tensors[DOWN + "_scales"][:, 1:].clone()}
        ),
        lambda tensors: tensors.update(
            {DOWN + "_blocks": tensors[DOWN + "_blocks"][..., 1:].clone()}
        ),
    ],
)
def test_blocks_and_scales_that_do_not_fit_are_refused(folder, tmp_path, change):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    assert "is in MXFP4, so it needs" in run("score", "--model", tmp_path, status=2).stderr
