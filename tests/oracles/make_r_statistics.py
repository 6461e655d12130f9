"""Rewrite r_statistics.json with R: `python -m tests.oracles.make_r_statistics`.

Needs Rscript with MASS, nnet, ordinal, sandwich, car, brglm2, statmod, mgcv and glmnet.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.oracles import classics

PREAMBLE = """
suppressMessages({library(splines); library(sandwich); library(brglm2)})
invisible(Sys.setlocale('LC_COLLATE', 'C'))
d <- read.csv('d.csv', stringsAsFactors = TRUE)
if (!is.null(d$Sat)) d$Sat <- factor(d$Sat, c('Low', 'Medium', 'High'))
if (!is.null(d$rating)) d$rating <- factor(d$rating)
put <- function(name, values) cat(name, sprintf('%.12g', values), '\\n')
errors <- function(covariance) sqrt(diag(covariance))
"""
FIT = """
put('estimates', t(coef(m))); put('classical', errors(vcov(m)))
put('log_likelihood', logLik(m)); put('aic', AIC(m))
"""
GLM = """
put('p_values', coef(summary(m))[, 4]); put('bic', BIC(m)); put('dispersion', summary(m)$dispersion)
put('deviance', deviance(m)); put('null_deviance', m$null.deviance)
for (type in c('HC0', 'HC1', 'HC3')) put(tolower(type), errors(vcovHC(m, type = type)))
for (type in c('HC0', 'HC1'))
  put(paste0('clustered_', tolower(type)), errors(vcovCL(m, cluster = d$cluster, type = type)))
for (type in c('response', 'pearson', 'deviance'))
  put(paste0(type, '_residuals'), residuals(m, type)[1:6])
put('leverage', hatvalues(m)[1:6])
p <- predict(m, se.fit = TRUE); put('link', p$fit[1:6]); put('link_errors', p$se.fit[1:6])
if (attr(terms(m), 'intercept')) {
  a <- car::Anova(m); put('term_statistics', a[, 1]); put('term_df', a[, 2]); put('term_p', a[, 3])
}
"""
ORDINAL = """
put('p_values', coef(summary(m))[, 4]); put('hc0', errors(sandwich(m)))
a <- drop1(m, test = 'Chisq'); put('term_statistics', a$LRT[-1]); put('term_df', a$Df[-1])
p <- predict(m, d[1:3, names(d) != all.vars(formula(m))[1]], interval = TRUE)
put('mean', t(p$fit)); put('lower', t(p$lwr)); put('upper', t(p$upr))
"""


def run(script, name):
    with tempfile.TemporaryDirectory() as folder:
        classics.table(name).to_csv(Path(folder, "d.csv"), index=False)
        Path(folder, "s.R").write_text(PREAMBLE + script)
        done = subprocess.run(["Rscript", "s.R"], cwd=folder, check=True, stdout=subprocess.PIPE)
    lines = map(str.split, done.stdout.decode().splitlines())
    return {key: [None if v == "NA" else float(v) for v in values] for key, *values in lines}


def fitted(case, more):
    return run(f"m <- {case.call.replace('FORMULA', case.model.formula)}\n{FIT}{more}", case.table)


def listed(values):
    return f"c({', '.join(map(repr, values))})"


def net(family):
    y, _, l1_ratio = classics.NETS[family]
    return run(
        f"x <- as.matrix(d[, {listed(classics.PREDICTORS)}])\n"
        f"m <- glmnet::glmnet(x, d${y}, '{family}', weights = d$cluster + 1, alpha = {l1_ratio}, "
        f"lambda = {listed(classics.ALPHAS)}, penalty.factor = {listed(classics.FACTORS)}, "
        "lower.limits = -2, upper.limits = 3, thresh = 1e-20, maxit = 1e8)\n"
        "put('means', predict(m, x[1:8, ], type = 'response'))\n"
        "put('deviances', deviance(m))",
        "MASS::Boston",
    )


def main():
    results = {name: fitted(case, GLM) for name, case in classics.GLMS.items()}
    results |= {name: fitted(case, ORDINAL) for name, case in classics.ORDINALS.items()}
    tests = "a <- car::Anova(m); put('term_statistics', a[, 1]); put('term_df', a[, 2])"
    results["multinomial"] = fitted(classics.MULTINOMIAL, tests)
    results["firth"] = fitted(classics.FIRTH, "")
    results["tweedie"] = run(
        f"m <- glm({classics.TWEEDIE.model.formula}, statmod::tweedie(1.4, 0), d, "
        "epsilon = 1e-14)\n"
        "phi <- deviance(m) / nrow(d)\n"
        "put('log_likelihood', sum(mgcv::ldTweedie(d$Days, fitted(m), p = 1.4, phi = phi)[, 1]))",
        classics.TWEEDIE.table,
    )
    results |= {f"glmnet {family}": net(family) for family in classics.NETS}
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in results.items()]
    Path(__file__).with_name("r_statistics.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
