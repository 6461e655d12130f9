"""Minimisers and update rules. They see an objective, never a model."""

from fastglm.core.simd import prefer_vector_build
from fastglm.optim.rules import SGD, AdaGrad, Adam, Momentum, Nesterov, RMSprop

__all__ = ["SGD", "AdaGrad", "Adam", "Momentum", "Nesterov", "RMSprop"]

prefer_vector_build(__path__)
