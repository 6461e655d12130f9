"""Rewrite r_results.json with R: `python -m tests.oracles.make_r_results`.

Needs Rscript with MASS and statmod, and the NIST files in FASTGLM_DATA.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import nist
from tests.oracles.cases import FAMILIES, LINKS, NIST, glm_case, glm_frame

R_FAMILY = {
    "gaussian": "gaussian(link = link)",
    "binomial": "binomial(link = link)",
    "proportions": "binomial(link = link)",
    "poisson": "poisson(link = link)",
    "gamma": "Gamma(link = link)",
    "inverse_gaussian": "inverse.gaussian(link = link)",
    "tweedie": "modifyList(statmod::tweedie(var.power = 1.5), link[names(link) != 'name'])",
    "negative_binomial": "MASS::negative.binomial(2, link = link)",
}
TIGHT = "control = glm.control(epsilon = 1e-15, maxit = 500)"


def run_r(script, frame=None):
    """The numbers in the script's last expression. `frame` is `d` there."""
    with tempfile.TemporaryDirectory() as folder:
        if frame is not None:
            frame.to_csv(Path(folder, "d.csv"), index=False, float_format="%.17g")
            script = f"d <- read.csv('d.csv', stringsAsFactors = TRUE); {script}"
        command = ["Rscript", "-e", f"cat(sprintf('%.17g', {{{script}}}))"]
        printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return [None if word == "NA" else float(word) for word in printed.stdout.split()]


def glm_result(family, link):
    frame, start = glm_case(family, link)
    return run_r(
        f"link <- make.link('{link}'); m <- suppressWarnings(glm(y ~ a + g + b, {R_FAMILY[family]},"
        f" d, weights = w, offset = o, start = c({start}, 0, 0, 0, 0), {TIGHT}));"
        " c(coef(m), deviance(m), logLik(m))",
        frame,
    )


def lm_result(name):
    X, y, intercept, _ = nist(name)
    formula = "y ~ ." if intercept else "y ~ . - 1"
    return run_r(f"coef(lm({formula}, d))", pd.DataFrame(X).assign(y=y))


def main():
    results = {
        f"{family} {link}": glm_result(family, link) for family in FAMILIES for link in LINKS
    }
    results |= {name: lm_result(name) for name in NIST}
    results["quine"] = run_r(
        f"m <- suppressWarnings(MASS::glm.nb(Days ~ Eth + Sex + Age + Lrn, MASS::quine, {TIGHT}));"
        " c(coef(m), deviance(m), logLik(m), m$theta)"
    )
    aliased = glm_frame().assign(y=np.arange(300) % 7, c=lambda d: d.a + (d.g == "v"))
    results["aliased"] = run_r("coef(glm(y ~ c + a + g + b, poisson, d))", aliased)
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in results.items()]
    Path(__file__).with_name("r_results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
