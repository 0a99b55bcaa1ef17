"""Model matrices, responses and predictions of formulas, against R's ``lm``."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import rbridge
from parity.cases import Case
from parity.cases._data import Inputs
from spatialnp_py._formula.model_matrix import evaluate_formula

R_HELPERS = """
matrices <- function(formula, d) {
  d$size <- as.ordered(d$size)
  d$word <- as.character(d$word)
  d$flag <- d$flag > 0
  fit <- lm(formula, d)
  kept <- !is.na(as.matrix(coef(fit))[, 1])
  X <- model.matrix(fit)
  y <- as.matrix(model.response(model.frame(fit))) + 0
  new <- model.frame(terms(fit), d[2:7, ], xlev = fit$xlevels)
  new <- model.matrix(terms(fit), new, contrasts.arg = fit$contrasts)
  plain <- function(A) matrix(A, nrow(A))
  list(X = plain(X[, kept, drop = FALSE]), y = plain(y),
       new = plain(new[, kept, drop = FALSE]),
       term = as.numeric(factor(attr(X, "assign")[kept])))
}
"""


def _simulate_table() -> Inputs:
    rng = np.random.default_rng(11)
    n = 60
    frame = pd.DataFrame(rng.uniform(1, 5, (n, 4)).round(2), columns=[*"abxz"])
    labels = {
        "g": ["u", "v", "w"],
        "h": ["p", "q"],
        "k": ["k1", "k2"],
        "size": ["small", "medium", "large"],
        "word": ["one", "two", "three"],
    }
    for name, levels in labels.items():
        frame[name] = pd.Categorical(rng.choice(levels, n), levels)
    frame["Sepal.Length"] = rng.uniform(4, 8, n).round(1)
    frame["dose"] = rng.choice([0.5, 1, 2, 10], n)
    frame["flag"] = rng.integers(0, 2, n).astype(float)
    frame["gappy"] = frame.z.mask(frame.index % 9 == 0) ** 2
    frame["part"] = frame.h.mask(frame.g == "w", "p")  # leaves an empty cell with g
    frame["site"] = pd.Categorical(frame.g.astype(str) + frame.k.astype(str))
    return {"d": frame}


def build_model_matrices(formula: str, d: pd.DataFrame) -> dict[str, Any]:
    """The kept columns with the term of each, the responses, and rows for new data."""
    d = d.assign(size=d["size"].cat.as_ordered(), flag=d.flag > 0)
    d = d.astype({"word": str})
    x, y, _, fitted, _ = evaluate_formula(formula, d, "omit")
    new_rows = fitted.build_predictors(d[1:7], "omit").values
    intercept_count = int(fitted.has_intercept)
    widths = [1] * intercept_count + [
        len(term.columns) for term in fitted.get_term_columns().values()
    ]
    return {
        "X": np.hstack([np.ones((x.n, intercept_count)), x.values]),
        "y": y.values,
        "new": np.hstack([np.ones((len(new_rows), intercept_count)), new_rows]),
        "term": np.repeat(np.arange(1.0, len(widths) + 1), widths),
    }


def _load_r_table(name: str) -> Inputs:
    return {"d": rbridge.evaluate(f"na.omit({name})")}


DATA = {
    "mixed_60": _simulate_table,
    "airquality": partial(_load_r_table, "airquality[c(1, 3, 4)]"),
    "anorexia": partial(_load_r_table, "MASS::anorexia"),
    "npk": partial(_load_r_table, "npk"),
}
HELPERS = {"matrices": build_model_matrices}

LEFT = """
cbind(a, b); cbind(log(a), gain = b - a); a - b; a / b; a * b; a^2; -a; (a + b) / 2
(a + b); I(a + b); a - b - z; log(Sepal.Length); log(cbind(a, b)); cbind(a, b) / z
cbind(a, b) - cbind(z, dose); scale(cbind(a, b)); a > 3; cbind(a, flag); gappy
"""
RIGHT = """
1; x + z; x * z; g; g * h; g * h * k; x * g; g:h; x:g; g + x:g; x + x:g; h:g + g
x:z + x:g; g:h + g:k; g * h * k * x - g:h:k:x; (g + h + x)^2; (x + z + g + h)^2
(x + z + h)^3 - x:z; (g + h):(x + z); x^2; g / x; g / h; g / h / k; (g + h) / x
g / (h + x); x %in% g; g + h %in% g; x %in% (g + h); (x + z) %in% g; z * x %in% g
g - 1; 0 + g + h; -1 + x + g; g * h - 1; x:g - 1; g:h - 1; x + (-1); (g - 1) + x
x - 1 + 1; x:z + g:h + 0; flag; flag - 1; flag * x; word; size; size * h; size - 1
x + I(x^2); I(x^2 / 2 + 1); I(-x^2); I(2^-x); I(x * z %% 2); I(x %/% 2); I(x^z^0.5)
I(x > 2 & z < 4 | flag); I(!x > 3); I(g == "v"); I(g %in% c("u", "w")); I(flag + flag)
I(dose %in% 1:2); I(factor(dose) == "2"); I(size > "small"); I(gappy > 9)
factor(dose); as.factor(dose) * x; factor(dose, levels = c(10, 2, 1, 0.5)); factor(size)
factor(dose, levels = c(1, 2, 10, 0.5), labels = c("A", "B", "A", "C")); ordered(dose)
relevel(g, ref = "v"); relevel(factor(dose), "2"); relevel(g, 3); interaction(g, h)
C(g, contr.sum); C(g, contr.helmert) * h; C(g, contr.SAS); C(g, contr.poly)
cut(x, c(0, 2, 3.5, 5)); as.numeric(g); as.numeric(flag); as.integer(x)
as.character(dose); ifelse(x > 3, z, 0); ifelse(flag, "yes", "no")
sqrt(x) + log(Sepal.Length); log(x, 2) + log(z, base = 3); log10(x) + exp(-z)
abs(x - 3) + sin(2 * pi * z); round(x) + floor(z); pmax(x - 3, 0) + pmin(x, z)
poly(x, 3); poly(x, 2) * g; poly(x, degree = 2, raw = TRUE); cbind(x, z) * h
scale(x); scale(x, scale = FALSE) * g; scale(x, center = FALSE); scale(gappy)
scale(x) + gappy; ifelse(is.na(gappy), 0, gappy); bs(x, df = 5); ns(x, 3)
ns(x, knots = c(2, 3)); splines::ns(x, df = 1); g * part; g * part * k; g + site
bs(x, knots = 3, degree = 2, Boundary.knots = c(0, 6)); droplevels(g)
ns(x, 2, Boundary.knots = c(2, 4))
cut(dose, c(0.5, 1, 10), include.lowest = TRUE); cut(x, 1:5, right = FALSE)
g + h - (h - 1); -h + g; g * (x - 1); I(g == "v") * h - 1; (g + h + k) / x - g
g / site; x + z + I(x + z); g * h + I(g == "v"); a + x; a * g
round(x, 1) + round(z * 10, -1); factor(round(x) * 0.1 + round(z) * 0.1)
pmax(gappy, 5, na.rm = TRUE); pmin(gappy, x); ifelse(x > 3, flag, z)
ifelse(x > 3, "hi", 0); ifelse(dose == "0.5", x, z); ifelse(flag == "TRUE", x, z)
ifelse(is.na(gappy), NA, flag); I(flag %in% 1); I(gappy %in% NA); I(dose %in% 2:1)
relevel(factor(flag), "TRUE"); factor(flag, levels = c("TRUE", "FALSE"))
factor(round(x), levels = 5:1); cut(x, seq(0, 6, by = 1.5)); (x > 3) * z
x * (g == "u") + (z > 2 & flag); as.numeric(interaction(g, part))
interaction(g, h, drop = TRUE, sep = "_"); bs(x, df = 5, Boundary.knots = c(2, 4))
C(g, contr.sum(3)); C(g, contr.treatment(3)); C(g, contr.poly(3)); C(g, contr.SAS(3))
"""
WHOLE = [
    "cbind(a, b) ~ .",
    "log(a) ~ . - site - part",
    "a ~ . * h - gappy:h",
]


def _split_formulas(text: str) -> list[str]:
    return [item for line in text.strip().splitlines() for item in line.split("; ")]


FORMULAS = [
    *(f"{left} ~ x" for left in _split_formulas(LEFT)),
    *(f"a ~ {right}" for right in _split_formulas(RIGHT)),
    *WHOLE,
]
CASES = [
    Case(
        id=formula,
        data="mixed_60",
        r=f"matrices({formula}, d)",
        python=f"matrices({formula!r}, d)",
        packages=("stats", "splines"),
        function="lm",
    )
    for formula in FORMULAS
]
CASES += [
    Case(
        id=f"coefficients-{data}",
        data=data,
        r=f"unname(t(na.omit(as.matrix(coef(lm({formula}, d))))[-1, ]))",
        python=f"SpatialRegression.from_formula({formula!r}, d, "
        'score_type="identity").coef_',
        packages=("stats",),
        function="lm",
    )
    for data, formula in {
        "airquality": "cbind(Ozone, Wind) ~ Temp + I(Temp^2)",
        "anorexia": "Postwt - Prewt ~ Treat",
        "npk": "yield ~ block + N * P * K",
    }.items()
]
