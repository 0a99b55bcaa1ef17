"""Support for public functions: shared parameter docs, keyword hints and warnings."""

import difflib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection
from typing import TypeVar, cast

from .._errors import resolve_warning_category

Function = TypeVar("Function", bound=Callable[..., object])

# R's keywords and their replacements. The first that the function accepts applies.
_R_KEYWORD_REPLACEMENTS = {
    "cond": ['method="permutation"'],
    "cond_n": ["method=scipy.stats.PermutationMethod(n_resamples=...)"],
    "conf_level": ["confidence_level="],
    "determ": ['normalize="det"'],
    "eps": ["tol="],
    "first": ['normalize="first"'],
    "fixed_loc": ["center="],
    "g": ["groups=", "Y="],
    "k": ["n_components="],
    "location": ["center="],
    "m": ["n_lags="],
    "maxiter": ["max_iter="],
    "mu": ["null_value="],
    "na_action": ["nan_policy="],
    "nu": ["df="],
    "nullvalue": ["null_value="],
    "permute": ["shuffle="],
    "qg": ["quantile="],
    "S1": ["scatter1="],
    "S2": ["scatter2="],
    "score": ["score_type="],
    "scores": ["score_type="],
    "shape": ["null_shape="],
    "stand": ["standardize="],
    "trace": ['normalize="trace"'],
}

# Warnings skip these frames. A fit may be called by fit_transform or by a Pipeline.
_LIBRARY_MODULE_PREFIXES = ("spatialnp_py.", "rbridge.", "sklearn.", "joblib.")

# Docstring fragments, which `document_shared_keywords` inserts at ``%(key)s``.
_PARAMETER_DOCS = {
    "X": """\
X : array-like of shape (n_samples, n_features)
    Observations in rows. A DataFrame gives labelled results.""",
    "samples": """\
X : array-like of shape (n_samples, n_features)
    Observations in rows. An array of shape (n_tests, n_samples, n_features) is
    a stack of samples, which are tested separately in one call.""",
    "standardize": """\
standardize : {"auto", "inner", "diagonal", "outer"}, default="auto"
    "inner" whitens the data until their scores are spherical, which makes the
    test affine invariant. "diagonal" only rescales each column, so it is scale
    invariant and accepts wide data. "outer" scores the untransformed data. "auto"
    is inner with at least four rows, or clusters, per column, and otherwise
    diagonal; a location test then combines it with a test of whitened columns.""",
    "design": """\
groups : array-like of shape (n_samples,), str or list of str, optional
    A group label for each row of X, or the name of the column that has them.
    Several columns give a group for each combination.
blocks : array-like of shape (n_samples,) or str, optional
    Rows are compared within blocks only, such as subjects that get several
    treatments. Blocks may be incomplete or contain replicates.
clusters : array-like of shape (n_samples,) or str, optional
    The independent units, such as tanks or subjects, if their rows are not
    independent. Each has equal weight. For two samples, label X's rows and then
    Y's.""",
    "equal_scatter": """\
equal_scatter : bool, optional
    Whether to assume that groups differ only in location. By default this is
    assumed only with ``score="identity"`` or with an explicit `method`. The result
    reports the choice.""",
    "method": """\
method : {"auto", "asymptotic", "permutation"} or SciPy method, default="auto"
    How the p-value is computed. A `scipy.stats.PermutationMethod` or
    `MonteCarloMethod` sets the number of resamples.
rng : int or Generator, optional
    Seed for resampling.""",
    "center": """\
center : {"estimate", "origin"} or array-like, default="estimate"
    The centre, or "estimate" for the one that makes the scores sum to zero.""",
    "shape": """\
shape : {"estimate", "identity"} or array-like, default="estimate"
    The matrix that whitens the data. "estimate" makes the result affine
    equivariant, and needs more rows than columns.""",
    "n_lags": """\
n_lags : "auto", int or None, default="auto"
    Pair each row with only this many rows on either side, in a pseudo-random
    order, so that time grows linearly. None uses all pairs. So does "auto" up to
    50,000 distinct rows; above that, its error is under 0.1 standard errors.""",
    "shuffle": """\
shuffle : bool, default=True
    With an integer `n_lags`, False keeps the row order. Sorted rows then
    bias the estimate.
rng : int, Generator or None, default=0
    Seed of the row order. The default gives the same result on every call.""",
    "init": """\
init : array-like of shape (n_features, n_features), optional
    Starting matrix. The default is robust, or the covariance with `steps`.""",
    "iteration": """\
tol : float, default=1e-8
    Convergence tolerance, in whitened coordinates and so independent of units.
max_iter : int, default=1000
    Maximum number of iterations. Reaching it issues a `ConvergenceWarning`.
steps : int, optional
    Take exactly this many unaccelerated steps from R's initial value, which
    gives a k-step estimator.""",
    "weights": """\
weights : array-like of shape (n_samples,), optional
    Frequency weights: an integer weight equals repeating the row that many times.
    They are not survey weights.""",
    "common_marginalize": """\
nan_policy : {"raise", "omit", "marginalize"}, default="raise"
    Whether incomplete rows raise `ValueError`, are dropped, or contribute their
    observed cells.
workers : int or concurrent.futures.Executor, optional
    Threads to use, or an executor. The result is the same for any choice.""",
    "common": """\
nan_policy : {"raise", "omit"}, default="raise"
    Whether incomplete rows raise `ValueError` or are dropped.
workers : int or concurrent.futures.Executor, optional
    Threads to use, or an executor. The result is the same for any choice.""",
}


def document_shared_keywords(function: Function) -> Function:
    """Expand each ``%(key)s`` in the docstring, and apply `suggest_keywords`."""
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") % _PARAMETER_DOCS
    return suggest_keywords(function)


def suggest_keywords(function: Function) -> Function:
    """Add a suggestion to the `TypeError` for an unknown keyword argument.

    The signature is inspected only after a call has failed.
    """

    @functools.wraps(function)
    def call_function(*args: object, **kwargs: object) -> object:
        try:
            return function(*args, **kwargs)
        except TypeError:
            parameters = inspect.signature(function).parameters
            accepted = [name for name in parameters if name != "self"]
            for keyword in kwargs:
                if keyword not in accepted:
                    name = function.__qualname__.removesuffix(".__init__") + "()"
                    raise build_unknown_keyword_error(name, keyword, accepted) from None
            raise

    return cast(Function, call_function)


def build_unknown_keyword_error(
    function_name: str, keyword: str, accepted: Collection[str]
) -> TypeError:
    """Return the error for a `keyword` that is not among the `accepted` names."""
    return TypeError(
        f"{function_name} got an unexpected keyword argument {keyword!r}. "
        f"{_build_keyword_hint(keyword, accepted)}"
    )


def _build_keyword_hint(keyword: str, accepted: Collection[str]) -> str:
    """Suggest the Python equivalent, the R equivalent or the closest spelling."""
    for replacement in _R_KEYWORD_REPLACEMENTS.get(keyword.replace(".", "_"), []):
        if replacement.partition("=")[0] in accepted:
            return f"That is R's spelling. Here it is {replacement}"
    # A `compat` function takes R's keywords, and may have received a Python one.
    for r_keyword, replacements in reversed(_R_KEYWORD_REPLACEMENTS.items()):
        if r_keyword in accepted and f"{keyword}=" in replacements:
            return f"Did you mean {r_keyword}=?"
    matches = difflib.get_close_matches(keyword, accepted, n=1)
    if matches:
        return f"Did you mean {matches[0]}=?"
    return f"It takes {', '.join(accepted)}."


def warn_at_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that is attributed to the innermost frame of user code."""
    frame = inspect.currentframe()
    stack_level = 1
    while frame is not None:
        module_name = frame.f_globals.get("__name__", "")
        if not module_name.startswith(_LIBRARY_MODULE_PREFIXES):
            break
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, resolve_warning_category(category), stacklevel=stack_level)
