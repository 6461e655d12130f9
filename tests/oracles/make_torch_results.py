"""Rewrite torch_results.json with PyTorch: `python -m tests.oracles.make_torch_results`."""

import json
from functools import partial
from pathlib import Path

import torch

from tests.oracles.cases import TORCH_SETTINGS, torch_case

OPTIMISERS = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
    "adam": torch.optim.Adam,
}


def train(optimiser):
    rate, batch_size, epochs, alpha = TORCH_SETTINGS
    X, y = map(torch.tensor, torch_case())
    intercept, slopes = (torch.zeros(n, dtype=torch.float64, requires_grad=True) for n in (1, 3))
    groups = [{"params": [intercept]}, {"params": [slopes], "weight_decay": alpha}]
    optimiser = optimiser(groups, lr=rate)
    for _ in range(epochs):
        for rows, labels in zip(X.split(batch_size), y.split(batch_size), strict=True):
            optimiser.zero_grad()
            eta = rows @ slopes + intercept
            torch.nn.functional.binary_cross_entropy_with_logits(eta, labels).backward()
            optimiser.step()
    return intercept.tolist() + slopes.tolist()


if __name__ == "__main__":
    lines = [f'"{name}": {json.dumps(train(kind))}' for name, kind in OPTIMISERS.items()]
    Path(__file__).with_name("torch_results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
