"""A cell is a model, a kind of input, a step and a size."""

from benchmarks.sweep import models, sequences

MODELS = models.MODELS | sequences.MODELS
# In an order that makes each X once.
CELLS = [
    (name, kind, step, size)
    for size in ("small", "medium", "wide", "large")
    for kind in dict.fromkeys(kind for model in MODELS.values() for kind in model.kinds)
    for name, model in MODELS.items()
    for step in ("fit", "predict")
    if kind in model.kinds
]
