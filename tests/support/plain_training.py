"""AdamW with clipping, as plain PyTorch has it."""

import torch

OPTIMIZER = {"lr": 1e-3, "weight_decay": 0.1, "eps": 1e-5, "max_grad_norm": 0.5}


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


class Trained:
    def __init__(self, model):
        self.model = model
        model.get_input_embeddings().padding_idx = None  # It ends turns, so Ebb lets it learn.
        groups = [
            {"params": [each for each in model.parameters() if each.dim() > 1]},
            {"params": [each for each in model.parameters() if each.dim() == 1], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, **{key: OPTIMIZER[key] for key in ("lr", "weight_decay", "eps")}
        )

    def update(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), OPTIMIZER["max_grad_norm"])
        self.optimizer.step()
        return loss.item(), norm.item()
