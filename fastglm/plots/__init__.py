"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns the axes.

Those that take `models` take one, a list, or a mapping from the names in the legend to models.
"""

from fastglm.plots.densities import density
from fastglm.plots.diagnostics import calibration, residuals
from fastglm.plots.predictions import decision_regions, fitted_curve
from fastglm.plots.training import convergence, penalty_path
from fastglm.plots.weights import coefficients, transitions

__all__ = [
    "calibration",
    "coefficients",
    "convergence",
    "decision_regions",
    "density",
    "fitted_curve",
    "penalty_path",
    "residuals",
    "transitions",
]
