"""Each public feature, with SpatialNP's call and those of other packages.

A peer runs at its own defaults, or at 1e-6 where its default is looser. This
package uses 1e-8 in the main interface, and R's 1e-6 in `compat`.
"""

from functools import cache
from typing import NamedTuple

from parity.cases import load_families, translate_to_compat

PYTHON_PEERS = ("icspylab", "pyriemann", "sklearn", "statsmodels")

# One call for each kernel, to run on tied, ill-conditioned and many-column data.
DIFFICULT_DATA_CALLS = (
    "SSCov(X)",
    "signs.shape(X)",
    "symmsign.shape(X)",
    "rank.shape(X)",
    "signrank.shape(X)",
    "ae.spatial.median(X, shape = FALSE)",
    "mvhuberM(X)$scatter",
    "symmhuber.inc(X, m = 10, permute = FALSE)",
    "sr.loc.test(X)",
    'sr.loc.test(X, g = g, score = "rank")',
)


class Feature(NamedTuple):
    """The source code of equivalent calls. A call that does not exist is empty."""

    main_call: str
    peers: tuple[str, ...]  # "package::call", in R or in Python
    r_call: str = ""  # in SpatialNP
    is_cubic_in_r: bool = False  # if so, it is compared on the small input only
    default_call: str = ""  # for a test, the call with the default p-value method

    @property
    def compat_call(self) -> str:
        return translate_to_compat(self.r_call) if self.r_call else ""


@cache
def _load_main_calls() -> dict[str, str]:
    """Return the main interface's call for each R call in the migration guide."""
    cases = (case for family in load_families() for case in family.cases)
    return {
        case.r: case.python for case in cases if case.guide and not case.uses_compat
    }


def _define_estimator(r_call: str, *peers: str, main_call: str = "") -> Feature:
    """Define a SpatialNP feature, by default with the migration guide's call."""
    return Feature(main_call or _load_main_calls()[r_call], peers, r_call)


def _define_test(r_call: str, default_call: str, *peers: str) -> Feature:
    """Define a hypothesis test, timed with the asymptotic p-value that R computes."""
    main_call = f'{default_call.removesuffix(")")}, method="asymptotic")'
    return Feature(main_call, peers, r_call, default_call=default_call)


def _define_feature(main_call: str, *peers: str) -> Feature:
    return Feature(main_call, peers)


def list_spatialnp_features() -> list[Feature]:
    """Return SpatialNP's estimators and tests, without its two dispatch functions."""
    inner = 'stand = "inner"'
    return [
        _define_estimator("SCov(X)"),
        _define_estimator("SSCov(X)"),
        _define_estimator("RCov(X)"),
        _define_estimator("SRCov(X)"),
        _define_estimator("spatial.signs(X)", "ICSNP::spatial.sign(X)"),
        _define_estimator("spatial.rank(X)"),
        _define_estimator("spatial.signrank(X)"),
        _define_estimator("spatial.symmsign(X)"),
        _define_estimator(
            "signs.shape(X)", "fastM::TYLERshape(X)", "ICSNP::HR.Mest(X)"
        ),
        _define_estimator(
            "signs.shape(X, fixed.loc = TRUE, location = mu)",
            "fastM::TYLERshape(X, location = FALSE)",
            "ICSNP::tyler.shape(X, location = mu)",
            "statsmodels::cov_tyler(X, eps=1e-6)",
            'pyriemann::covariance_mest(X.T, "tyl", tol=1e-6, assume_centered=True)',
            main_call="spatial_shape(X, center=mu).scatter",
        ),
        _define_estimator(
            "symmsign.shape(X)",
            "fastM::DUEMBGENshape(X)",
            "ICSNP::duembgen.shape(X)",
        ),
        _define_estimator("rank.shape(X)"),
        _define_estimator("signrank.shape(X)"),
        _define_estimator("symmsign.shape.inc(X, m = 10, permute = FALSE)"),
        _define_estimator("ae.spatial.median(X)", "ICSNP::HR.Mest(X)"),
        _define_estimator(
            "ae.spatial.median(X, shape = FALSE)",
            "pcaPP::l1median_NLM(X)",
            "pcaPP::l1median_VaZh(X)",
        ),
        _define_estimator("ae.hl.estimate(X)"),
        _define_estimator("ae.hl.estimate(X, shape = FALSE)"),
        _define_estimator(
            "mvhuberM(X)$scatter", 'pyriemann::covariance_mest(X.T, "hub", tol=1e-6)'
        ),
        _define_estimator("symmhuber(X)"),
        _define_estimator("symmhuber.inc(X, m = 10, permute = FALSE)"),
        _define_estimator("symm.mvtmle(X)", "fastM::MVTMLEsymm(X)"),
        _define_estimator("symm.mvtmle.inc(X, m = 10, permute = FALSE)"),
        _define_test(
            "sr.loc.test(X)",
            "location_test(X)",
            f'MNM::mv.1sample.test(X, score = "sign", {inner})',
        ),
        _define_test(
            'sr.loc.test(X, score = "rank")',
            'location_test(X, score="rank")',
            f'MNM::mv.1sample.test(X, score = "rank", {inner})',
        ),
        *(
            _define_test(
                f'sr.loc.test(X, g = g, score = "{score}")',
                f'location_test(X, groups=g, score="{score}")',
                f'MNM::mv.Csample.test(X, g, "{score}", {inner})',
            )
            for score in ("sign", "rank")
        ),
        _define_estimator(
            "sr.loc.test(X, g = g, cond = TRUE)",
            f'MNM::mv.Csample.test(X, g, "sign", {inner}, method = "permutation")',
            main_call="location_test(X, groups=g, method=thousand_permutations)",
        ),
        *(
            _define_test(
                f'sr.indep.test(X, Z, score = "{score}")',
                f'independence_test(X, Z, score="{score}")',
                f'MNM::mv.ind.test(X, Z, "{score.replace("symmsign", "symm")}")',
            )
            for score in ("sign", "symmsign", "rank")
        ),
        _define_test("sr.sphere.test(X)", 'sphericity_test(X, center="origin")'),
        _define_test(
            'sr.sphere.test(X, score = "symmsign")',
            'sphericity_test(X, score="symmsign")',
        )._replace(is_cubic_in_r=True),
    ]


def list_other_features() -> list[Feature]:
    """Return the features other than SpatialNP's estimators and tests."""
    features = [
        _define_feature("to_shape(V)", "SpatialNP::to.shape(V)"),
        _define_feature("sphericity_test(X)"),
        _define_feature(
            'sphericity_test(X, score="sign")', 'MNM::mv.shape.test(X, "sign")'
        ),
        _define_feature("sphericity_test(X, groups=g)"),
        _define_feature("sphericity_test(X, groups=g, repeated_measures=True)"),
        _define_feature('sphericity_test(X, score="rank")'),
        _define_feature('sphericity_test(X, score="signrank")'),
        _define_feature(
            'location_test(X, score="identity")',
            "ICSNP::HotellingsT2(X)",
            "statsmodels::test_mvmean(X)",
        ),
        _define_feature('score_covariance(X, score="spearman")'),
        _define_feature(
            "t_scatter(X)", "fastM::MVTMLE(X)", "icspylab::tM(X)", "ICS::tM(X)"
        ),
        _define_feature(
            "symmetrized_scatter(X, lambda t: (1 + len(mu)) / (1 + t))",
            "fastM::MVTMLEsymm(X)",
        ),
        _define_feature(
            "regularized_tyler(X)", "statsmodels::cov_tyler_regularized(X, eps=1e-6)"
        ),
        _define_feature("pdc_covariance(X)"),
        _define_feature("to_sign_eigenvalues(shares)", "sscor::evShape2evSSCM(shares)"),
        _define_feature(
            "from_sign_eigenvalues(shares)", "sscor::evSSCM2evShape(shares)"
        ),
        _define_feature("posthoc_test(X, groups=g)"),
        _define_feature("SpatialCovariance().fit(X)", "fastM::TYLERshape(X)"),
        _define_feature("SphericalPCA().fit(X)", 'MNM::mvPCA(X, "symm")'),
        _define_feature(
            'SphericalPCA(score_type="sign").fit(X)',
            'MNM::mvPCA(X, "sign")',
            "rrcov::PcaLocantore(X)",
        ),
        _define_feature(
            "PairwiseDifferencePCA().fit(X)", "sklearn::PCA().fit(scale(X))"
        ),
        _define_feature("ICS().fit(X)", "ICS::ICS(X)", "icspylab::ICS().fit(X)"),
        _define_feature("SpatialCCA().fit(X, Z)", "ICSNP::HR.Mest(cbind(X, Z))"),
        _define_feature('PairwiseDifferencePCA(2, kind="lspdc").fit(X)'),
        _define_feature('posthoc_test(X, groups=g, control="a")'),
        _define_feature("location_test(X, groups=g, equal_scatter=True)"),
        _define_feature('location_test(X, groups=g, standardize="diagonal")'),
        _define_feature("location_test(X, groups=arm, clusters=block)"),
        _define_feature("location_estimate(X, clusters=block)"),
        _define_feature('location_test(X, groups=g, statistic="max")'),
        _define_feature("scatter_test(X, groups=g)"),
        _define_feature("location_power([0.5, 0.5], 40)"),
        _define_feature("location_sample_size([0.5, 0.5])"),
        _define_feature("group_locations(X, groups=g)"),
        _define_feature("normality_test(X)", "ICS::mvnorm.kur.test(X)"),
        _define_feature("SpatialRegression().fit(D, X).summary()"),
        _define_feature(
            "SpatialRegression().fit(D, X, clusters=block).coef_covariance()"
        ),
        _define_feature("SpatialCovariance().fit(X).outlier_diagnostics(X)"),
        _define_feature("ICS().fit(X).outlier_diagnostics(X)"),
        _define_feature("SpatialOutlierDetector().fit_predict(X)"),
        _define_feature(
            "SpatialDiscriminantAnalysis().fit(X, g)", "rrcov::Linda(X, g)"
        ),
        _define_feature('spatial_shape(Xm, nan_policy="marginalize")'),
        _define_feature('SphericalPCA(2, nan_policy="marginalize").fit_transform(Xm)'),
        _define_feature('spatial_shape(X, score="symmsign", weights=w)'),
        _define_feature("SpatialRegression().fit(D, X, clusters=block).anova()"),
        _define_feature("SpatialRegression().fit(D, X, sample_weight=w)"),
        _define_feature("SpatialRegression().fit(D, X).predict_interval(D)"),
        _define_feature('fit_formula(X, g).estimate_marginal_means("g")'),
        _define_feature("location_test(X, groups=g).variables()"),
        _define_feature("SphericalPCA().fit(X).dimension_test(1)"),
        _define_feature("ICS().fit(X).dimension_test(1)"),
        _define_feature(
            "compat.mnm.mv_Csample_test(X, g)", "MNM::mv.Csample.test(X, g)"
        ),
        _define_feature("compat.icsnp.HR_Mest(X)", "ICSNP::HR.Mest(X)"),
        _define_feature("compat.ics.ics(X)", "ICS::ics(X)"),
        _define_feature("compat.ics.ICS_tcov(X)", "ICS::ICS_tcov(X)"),
    ]
    for score in ("sign", "rank"):
        python_score = f'score="{score}"'
        r_arguments = f'"{score}", stand = "inner"'
        features += [
            _define_feature(
                f'location_test(X, groups=g, {python_score}, standardize="outer")',
                f'MNM::mv.Csample.test(X, g, "{score}")',
            ),
            _define_feature(
                f"location_test(X, groups=g, blocks=block, {python_score})",
                f"MNM::mv.2way.test(X, block, g, {r_arguments})",
            ),
            _define_feature(
                f"location_estimate(X, {python_score})",
                f"MNM::mv.1sample.est(X, {r_arguments})",
            ),
            _define_feature(
                f"location_estimate(X, groups=g2, {python_score})",
                f"MNM::mv.2sample.est(X, g2, {r_arguments})",
            ),
            _define_feature(
                f'SpatialRegression(score_type="{score}").fit(D, X)',
                f"MNM::mv.l1lm(X ~ D, {r_arguments})",
            ),
        ]
    return features


def list_default_calls() -> list[str]:
    """Return the main interface's call for each feature, with default p-values."""
    features = list_spatialnp_features() + list_other_features()
    return [feature.default_call or feature.main_call for feature in features]
