"""The warnings that a finished fit may owe."""

from fastglm.core.errors import (
    AutoRidgeWarning,
    ConvergenceWarning,
    SeparationWarning,
    listing,
    warn,
)
from fastglm.linear.fitting import Fit
from fastglm.linear.strategy import Settings


def warn_of_no_maximum(separated: list[str], chosen_alpha: float) -> None:
    """`chosen_alpha` is the ridge that alpha="auto" chose, or 0."""
    outcome = "The coefficients stand for infinite ones. Use alpha='auto' for a weak ridge."
    if chosen_alpha:
        outcome = (
            f"A weak ridge was used instead (alpha_={chosen_alpha:.3g}, on standardised columns). "
            "Set alpha to a number to choose the penalty, or to 0 for none."
        )
    if separated:
        warn(
            f"Some outcomes are predicted perfectly by {listing(separated)}, so the likelihood "
            f"has no maximum. {outcome}",
            SeparationWarning,
        )
    else:
        warn(
            "X has as many columns as rows, or more, so the likelihood has no single maximum. "
            + outcome,
            AutoRidgeWarning,
        )


def warn_of_stopping_short(model: str, fit: Fit, settings: Settings) -> None:
    if settings.rule is not None:
        if settings.rule.epochs is not None:
            return  # the user set the budget, and it was spent
        cause = "Set more epochs or a larger batch_size, or use solver='auto'."
    elif not settings.steps_left:
        cause = f"It reached max_iter={settings.max_iter}; raise that, or use solver='auto'."
    else:
        cause = (
            "No step lowered it: the optimum may lie where a mean leaves the family's range, "
            "which the default link avoids, or some columns may be almost alike."
        )
    warn(
        f"{model} stopped short of the optimum, at an objective of {fit.minimum.value:.10g}. "
        + cause,
        ConvergenceWarning,
    )
