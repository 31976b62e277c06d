"""Checkpoints in block-wise FP8 are dequantized as transformers dequantizes them."""

import shutil

import pytest
import torch
from ebb_binary import answers, run
from quantized_models import assert_streams_from_its_files, export_in_bf16
from random_models import edit_json, save_random_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config

# Half of the MLP's 96 units is no whole number of blocks, so two tensor ranks cut blocks apart.
ROWS, COLUMNS = 32, 32
QUERY = "model.layers.0.self_attn.q_proj.weight"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fp8")
    save_random_model(folder, "qwen3")
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        blocks = tensors[name].unflatten(1, (-1, COLUMNS)).unflatten(0, (-1, ROWS))
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        tensors[name] = (blocks / scales).to(torch.float8_e4m3fn).view_as(tensors[name])
        tensors[name + "_scale_inv"] = scales[:, 0, :, 0].contiguous()
    save_file(tensors, folder / "model.safetensors")
    quantization = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [ROWS, COLUMNS]}
    edit_json(folder / "config.json", {"quantization_config": quantization})
    return folder


def dequantized(folder, dtype):
    config = FineGrainedFP8Config(dequantize=True, weight_block_size=(ROWS, COLUMNS))
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, quantization_config=config)


@torch.no_grad()
def test_scores(folder):
    ids = torch.arange(30, 90)
    logprobs = dequantized(folder, torch.float32)(ids[None]).logits[0].log_softmax(-1)
    [line] = answers("score", folder, [{"ids": ids.tolist()}])
    assert line["logprobs"] == pytest.approx(logprobs[range(59), ids[1:]].tolist(), abs=1e-3)


def test_the_export_is_in_bf16_and_states_no_quantization(folder, tmp_path):
    exported = export_in_bf16(folder, tmp_path)
    truth = dequantized(folder, torch.float32).bfloat16().state_dict()
    torch.testing.assert_close(exported, truth, rtol=0, atol=0)


def test_a_frozen_model_streams_from_its_fp8_files(folder, tmp_path):
    assert_streams_from_its_files(folder, tmp_path)


def test_blocks_may_end_early(folder, tmp_path):
    """With blocks of 64, a dimension of 96 has a whole block and half of one."""
    shutil.copytree(folder, tmp_path / "coarse")
    shutil.copytree(folder, tmp_path / "fine")
    coarse = load_file(folder / "model.safetensors")
    fine = dict(coarse)
    for name in [name for name in coarse if name.endswith("_scale_inv")]:
        rows, columns = (torch.arange(size) // 2 for size in coarse[name].shape)
        coarse[name] = coarse[name][::2, ::2].contiguous()
        fine[name] = coarse[name][rows][:, columns].contiguous()
    save_file(coarse, tmp_path / "coarse/model.safetensors")
    save_file(fine, tmp_path / "fine/model.safetensors")
    quantization = {"quant_method": "fp8", "weight_block_size": [2 * ROWS, 2 * COLUMNS]}
    edit_json(tmp_path / "coarse/config.json", {"quantization_config": quantization})
    lines = [{"ids": list(range(20))}]
    assert answers("score", tmp_path / "coarse", lines) == answers(
        "score", tmp_path / "fine", lines
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(QUERY + "_scale_inv"), "_scale_inv' is missing"),
        (lambda tensors: tensors.update({QUERY + "_scale_inv": torch.ones(1)}), "of shape [4, 2]"),
        (lambda tensors: tensors.update({QUERY: tensors[QUERY].float()}), "its dtype is not FP8"),
    ],
)
def test_scales_that_do_not_fit_are_refused(folder, tmp_path, change, message):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    assert message in run("score", "--model", tmp_path, status=2).stderr
