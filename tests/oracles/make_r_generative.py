"""Rebuild r_generative.json with `python -m tests.oracles.make_r_generative`. Needs R with MASS."""

import json
import subprocess
from pathlib import Path

SCRIPT = """
library(MASS)
say <- function(name, values) cat(name, sprintf("%.12g", t(values)), "\\n")
rows <- c(1, 71, 84, 120, 134)
for (name in c("lda", "qda")) for (method in c("moment", "mle")) {
  fit <- get(name)(Species ~ ., iris, method = method, prior = c(0.2, 0.3, 0.5))
  say(paste0(name, "_", method), predict(fit, iris[rows, ])$posterior)
}
say("lda_scores", predict(lda(Species ~ ., iris), iris[rows, ])$x)
fit <- lda(Cylinders == "4" ~ Weight + DriveTrain + Origin, Cars93)
say("lda_factors", predict(fit, Cars93[1:8, ])$posterior[, 2])
for (name in c("eruptions", "waiting"))
  say(paste0("sj_", name), bw.SJ(faithful[[name]], nb = 100000, tol = 1e-8))
"""

if __name__ == "__main__":
    output = subprocess.run(
        ["Rscript", "-"], input=SCRIPT, text=True, capture_output=True, check=True
    )
    lines = [line.split() for line in output.stdout.splitlines()]
    entries = [f' "{name}": {json.dumps(list(map(float, values)))}' for name, *values in lines]
    Path(__file__).with_name("r_generative.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
