"""For each known defect of MNM, the calls that trigger it."""

import numpy as np

rng = np.random.default_rng(1)
X, Z = rng.standard_t(5, size=(2, 20, 3)) + 0.5
DUPLICATE_ROWS = X[[0, *range(19)]]
BLOCKS = np.divmod(np.arange(20), 4)
PAIRS = np.divmod(np.arange(20), 2)
CENTER_ON_DATA_POINT = np.vstack(
    [X[:10], -X[:10] * np.arange(2, 12)[:, None], [[0, 0, 0]]]
)
UNEQUAL_SCALES = X * [30, 1, 1]


def build_call(function, *args, **kwargs):
    return function, args, kwargs


def build_model_call(formula, Y, **options):
    data = {"Y": Y, "u": Z[:, 0], "v": Z[:, 1]}
    return build_call("mv.l1lm", formula, data=data, **options)


def build_anova_call(Y, formula_suffix="", test="Score", **options):
    full, reduced = (
        build_model_call(f"Y ~ {x}{formula_suffix}", Y, **options)
        for x in ("u + v", "u")
    )
    return build_call("anova", full, object2=reduced, test=test)


TRIGGERS = {
    "shape about the estimate": [
        build_call("mv.1sample.test", X, score="r", stand="i")
    ],
    "not Pillai's trace": [build_call("mv.ind.test", X, Z)],
    "block permutations": [
        build_call("mv.2way.test", X, *PAIRS, score="rank", method="p", n_simu=300)
    ],
    "covariance not centred": [
        build_call("mv.1sample.est", X, score="rank"),
        build_call("mv.2way.est", X, *BLOCKS),
        build_call("mv.2way.est", X, *PAIRS, score="rank", stand="inner"),
        build_call("mv.2way.est", X, *BLOCKS, score="rank"),
    ],
    "covariance missing": [
        build_call("summary", build_call("mv.2way.est", X, *PAIRS, score="s"))
    ],
    "residual near zero": [
        build_call("mv.1sample.est", CENTER_ON_DATA_POINT, score="sign"),
        build_call(
            "mv.shape.est", CENTER_ON_DATA_POINT, score="sign", location=np.zeros(3)
        ),
        build_call("mv.2way.test", X[:, :2], *BLOCKS, score="sign"),
        build_call(
            "mv.l1lm", "Y ~ 1", scores="sign", data={"Y": CENTER_ON_DATA_POINT + 1}
        ),
    ],
    "responses in unequal units": [
        build_model_call("Y ~ u", UNEQUAL_SCALES, scores="rank")
    ],
    "predictors not centred": [build_anova_call(X, " - 1", scores="rank")],
    "other contrasts": [
        build_call(
            "predict",
            build_model_call(formula, X, scores=scores),
            newdata={"u": Z[:, 0]},
        )
        for formula, scores in [
            ("Y ~ ordered(u > 0)", "rank"),
            ("Y ~ C(factor(u > 0), contr.sum)", "identity"),
        ]
    ],
    "digits lost": [build_model_call("Y ~ I(u + 20000)", X)],
    "equal rows": [
        build_call("mvPCA", DUPLICATE_ROWS, score="symmsign", estimate="inner"),
        build_call("mv.Csample.test", DUPLICATE_ROWS, PAIRS[1], score="rank"),
        build_model_call("Y ~ u", DUPLICATE_ROWS, scores="rank"),
    ],
    "ties not counted": [build_call("mv.1sample.test", X[:4, :1] + 5, method="s")],
    "test not offered": [
        build_call("mv.ind.test", X, Z[:, 0], score="rank"),
        build_call("mv.ind.test", X, Z, score="symm", method="p", n_simu=300),
    ],
    "stopped short": [build_call("mv.2sample.est", X * 1e-7, PAIRS[1], score="rank")],
    "singular covariance": [
        build_call("mv.shape.test", X[:5], score="symmsign"),
        build_call("mv.1sample.est", X[:, :1], score="rank"),
    ],
}
