"""Scores chosen responses through `ebb train`, with a model that repeats its prompt."""

import json

import torch
from ebb_binary import as_overrides, json_lines, run
from safetensors.torch import save_file

WIDTH = 64


def save_echo_model(folder, texts, special=()):
    """Each text is one token. The layer adds nothing, so the tied head repeats the last token."""
    folder.mkdir(exist_ok=True)
    tokens = list(dict.fromkeys(["<eos>", *texts]))
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": index, "content": text, "special": text in ("<eos>", *special)} | flags
        for index, text in enumerate(tokens)
    ]
    files = {
        "tokenizer.json": {
            "added_tokens": added,
            "decoder": {"type": "Fuse"},
            "model": {"type": "BPE", "vocab": {"<eos>": 0}, "merges": []},
        },
        "tokenizer_config.json": {"eos_token": "<eos>"},
        "config.json": {
            "model_type": "llama",
            "vocab_size": len(tokens),
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "tie_word_embeddings": True,
        },
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    embeddings = torch.randn(len(tokens), WIDTH, generator=torch.Generator().manual_seed(0))
    weights = {"embed_tokens": embeddings / embeddings.norm(dim=1, keepdim=True)}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        weights[name] = torch.ones(WIDTH)
    for module, names in {"self_attn": "q k v o", "mlp": "gate up down"}.items():
        for name in names.split():
            weights[f"layers.0.{module}.{name}_proj"] = torch.zeros(WIDTH, WIDTH)
    named = {f"model.{name}.weight": tensor for name, tensor in weights.items()}
    save_file(named, folder / "model.safetensors")


def write_jsonl(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def score_prompts(folder, files, rewards, count, *overrides, status=0):
    """Runs one step on the first `count` prompts. Returns the samples and the log."""
    job = folder / "job.yaml"
    job.write_text("algorithm: {name: reinforce_pp, kl_coef: 0}\n")
    output = folder / f"run{len(list(folder.glob('run*')))}"
    settings = {
        "output_dir": str(output),
        "device": "cpu",
        "models.policy.path": str(folder / "model"),
        "rewards": rewards,
        "data": {"train": [str(file) for file in files], "shuffle": False},
        "rollout": {"prompts_per_step": count, "max_new_tokens": 1, "top_k": 1},
        "train": {"steps": 1, "logged_samples": count, "export": False},
        "checkpoint.final": False,
    }
    log = run("train", job, *as_overrides(settings), *overrides, status=status).stderr
    return (json_lines((output / "samples.jsonl").read_text()) if status == 0 else []), log
