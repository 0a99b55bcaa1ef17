"""Invariant coordinates from two scatters, as R's S3 and S4 classes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..._input.keywords import suggest_keywords, warn_at_caller
from ..._input.options import validate_bool
from ..._input.sample import Sample
from ..._input.size_checks import check_more_rows_than_columns
from ..._input.validation import read_cholesky_factor, validate_symmetric_matrix
from ..._numerics.linalg import (
    compute_covariance_factor,
    compute_symmetric_root_rotation,
    whiten_preserving_ties,
    whiten_rows,
)
from ..._numerics.rows import normalize_rows
from ..._tolerances import ZERO_KURTOSIS_RTOL
from ..._types import Floats, Integers
from ..arguments import (
    NaAction,
    RIndex,
    apply_to_sample,
    evaluate_vector_argument,
    match_arg,
    read_multivariate_sample,
    resolve_r_indices,
)
from ..printing import Printout, format_matrix, format_number, format_vector
from .scatters import (
    ICS_cov,
    ICS_cov4,
    ICS_covAxis,
    ICS_covW,
    Mean3Cov4,
    MeanCov,
    cov,
    cov4,
    covAxis,
    covW,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KURTOSIS_HEADING = "The generalized kurtosis measures of the components are:"
_COVARIANCE_FUNCTIONS = (cov, np.cov, ICS_cov, MeanCov)
_MOMENT_FUNCTIONS = (
    *_COVARIANCE_FUNCTIONS,
    *(cov4, covW, covAxis, ICS_cov4, ICS_covW, ICS_covAxis, Mean3Cov4),
)


# A matrix, a result that holds a location and a matrix, or a function that returns one.
ScatterArgument: TypeAlias = object
ScatterKeywords: TypeAlias = Mapping[str, object] | None


def _make_component_names(p: int) -> list[str]:
    return [f"IC.{k + 1}" for k in range(p)]


def _reconstruct_data(scores: Floats, unmixing: Floats, indices: Integers) -> Floats:
    """Return the rows (n, p) that the components `indices` alone reconstruct."""
    rows: Floats = scores[:, indices] @ np.linalg.inv(unmixing)[:, indices].T
    return rows


class _CoordinatePlots(ABC):
    """The plot methods shared by R's classes ``ICS`` and ``ics``."""

    @abstractmethod
    def _get_kurtoses_and_scores(self) -> tuple[Floats, Floats]:
        """Return the kurtoses (p,) and the scores (n, p)."""

    def plot(
        self, select: RIndex = None, index: RIndex = None, **graphical: Any
    ) -> "Figure":
        """Plot components against each other: by default the first and last three.

        `index` is another name for `select`. Further keywords are those of `pairs2`.
        """
        from ..mnm.plots import pairs2

        _, scores = self._get_kurtoses_and_scores()
        p = scores.shape[1]
        indices = _resolve_components(select, index, p)
        if select is None and index is None:
            indices = indices[(indices < 3) | (indices >= p - 3)]
        names = _make_component_names(p)
        table = {names[k]: scores[:, k] for k in indices}
        return pairs2(table, table, **graphical)

    def screeplot(
        self,
        index: RIndex = None,
        type: str = "barplot",
        main: str = "",
        ylab: str = "generalized kurtosis",
        xlab: str = "component",
        names_arg: Sequence[object] | None = None,
        labels: Sequence[object] | bool = True,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Plot the components' kurtoses, as "barplot" or "lines".

        `names_arg` names the bars, and `labels` the points of a line.
        """
        from ...plot.matrices import draw_scree_plot

        kurtoses = self._get_kurtoses_and_scores()[0]
        indices = resolve_r_indices(index, len(kurtoses), "index")
        draw_bars = match_arg(type, ("barplot", "lines"), "type") == "barplot"
        texts = {"title": main, "xlabel": xlab, "ylabel": ylab}
        numbers = [str(k + 1) for k in indices]
        ax = draw_scree_plot(kurtoses[indices], numbers, draw_bars, ax, **texts)
        names = names_arg if draw_bars else labels
        if names is False:
            ax.tick_params(labelbottom=False)
        elif names is not None and names is not True:
            ax.set_xticks(numbers, list(map(str, names)), parse_math=False)
        return ax


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class InvariantCoordinates(_CoordinatePlots):
    """R's class ``ICS``.

    `select`, or its alias `index`, is indices from 1, names like "IC.1", or a mask.
    """

    gen_kurtosis: Floats
    W: Floats
    scores: Floats
    gen_skewness: Floats | None
    S1_label: str
    S2_label: str
    S1_args: dict[str, object]
    S2_args: dict[str, object]
    algorithm: str
    center: bool
    fix_signs: str
    _columns: list[str] | None

    def coef(
        self, select: RIndex = None, drop: bool = False, index: RIndex = None
    ) -> Floats:
        """The rows of `W` for some components."""
        rows = self.W[_resolve_components(select, index, len(self.W))]
        return rows.squeeze() if drop else rows

    def components(
        self, select: RIndex = None, drop: bool = False, index: RIndex = None
    ) -> Floats:
        """The scores on some components."""
        scores = self.scores[:, _resolve_components(select, index, len(self.W))]
        return scores.squeeze() if drop else scores

    def fitted(self, select: RIndex = None, index: RIndex = None) -> Floats:
        """The data reconstructed from some components."""
        return _reconstruct_data(
            self.scores, self.W, _resolve_components(select, index, len(self.W))
        )

    def summary(self, digits: int = 4) -> str:
        """The printed form, with the arguments and the algorithm."""
        return Printout(self._format(True, digits))

    def _get_kurtoses_and_scores(self) -> tuple[Floats, Floats]:
        return self.gen_kurtosis, self.scores

    def _format(self, verbose: bool = False, digits: int = 4) -> str:
        lines = ["", "ICS based on two scatter matrices"]
        for name, label, arguments in [
            ("S1", self.S1_label, self.S1_args),
            ("S2", self.S2_label, self.S2_args),
        ]:
            lines.append(f"{name}: {label}")
            if verbose:
                lines += [f"  {line}" for line in _format_settings(arguments)]
        if verbose:
            settings = {
                "algorithm": self.algorithm,
                "center": self.center,
                "fix_signs": self.fix_signs,
            }
            lines += ["", "Information on the algorithm:", *_format_settings(settings)]
        names = _make_component_names(len(self.W))
        lines += [
            f"\n{_KURTOSIS_HEADING}",
            format_vector(self.gen_kurtosis, names, digits),
            "\nThe coefficient matrix of the linear transformation is:",
            format_matrix(self.W, names, self._columns, digits),
        ]
        return "\n".join(lines)

    __repr__ = _format


def gen_kurtosis(
    object: InvariantCoordinates,
    select: RIndex = None,
    scale: bool = False,
    index: RIndex = None,
) -> Floats:
    """Some kurtoses of a result of `ICS`. With `scale`, all of them have product 1."""
    values = object.gen_kurtosis
    if validate_bool("scale", scale):
        values = _scale_to_unit_product(values)
    return values[_resolve_components(select, index, len(values))]


def _scale_to_unit_product(values: Floats) -> Floats:
    """Divide the kurtoses by their geometric mean; NaN if one of them is zero."""
    zero_count = np.count_nonzero(values <= ZERO_KURTOSIS_RTOL * values.max())
    if zero_count:
        warn_at_caller(
            f"S2 is singular: {zero_count} of the {len(values)} kurtoses are zero, so "
            "scaling their product to 1 gives NaN. Pass stdKurt=False to ics, or "
            "scale=False to gen_kurtosis."
        )
        return np.full_like(values, np.nan)
    scaled: Floats = values / np.exp(np.log(values).mean())
    return scaled


def _resolve_components(select: RIndex, index: RIndex, p: int) -> Integers:
    """Return the 0-based components of `select`, or else of its alias `index`."""
    if select is None:
        return resolve_r_indices(index, p, "index", _make_component_names(p))
    return resolve_r_indices(select, p, "select", _make_component_names(p))


def _format_settings(settings: Mapping[str, object]) -> list[str]:
    """Return a line ``name: value`` for each scalar setting, as R prints it."""
    lines = []
    for name, value in settings.items():
        if isinstance(value, bool | np.bool_):
            lines.append(f"{name}: {str(value).upper()}")
        elif isinstance(value, str):
            lines.append(f"{name}: {value}")
        elif np.isscalar(value):
            lines.append(f"{name}: {format_number(value)}")
    return lines


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class S4Coordinates(_CoordinatePlots):
    """R's S4 class ``ics``."""

    gKurt: Floats
    UnMix: Floats
    S1: Floats
    S2: Floats
    S1name: str
    S2name: str
    Scores: "pd.DataFrame"
    DataNames: list[str]
    StandardizeB: str
    StandardizegKurt: bool

    def coef(self) -> Floats:
        """The unmixing matrix."""
        return self.UnMix

    def fitted(self, index: RIndex = None) -> Floats:
        """The data reconstructed from the components `index`, which count from 1."""
        indices = resolve_r_indices(index, len(self.UnMix), "index")
        return _reconstruct_data(self.Scores.to_numpy(), self.UnMix, indices)

    def summary(self, digits: int = 4) -> str:
        """The scatters' names, the kurtoses and the unmixing matrix."""
        return Printout(
            f"\nICS based on two scatter matrices \n"
            f"S1:  {self.S1name}\nS2:  {self.S2name}\n\n"
            f"{_KURTOSIS_HEADING}\n{format_vector(self.gKurt.round(digits))}\n\n\n"
            f"The Unmixing matrix is:\n{format_matrix(self.UnMix.round(digits))}"
        )

    def _get_kurtoses_and_scores(self) -> tuple[Floats, Floats]:
        return self.gKurt, self.Scores.to_numpy()

    def __repr__(self) -> str:
        kurtoses = format_vector(self.gKurt)
        unmixing = format_matrix(self.UnMix)
        return f"$gKurt\n{kurtoses}\n\n$UnMix\n{unmixing}\n"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class S4LocationCoordinates(S4Coordinates):
    """R's S4 class ``ics2``."""

    gSkew: Floats
    T1: Floats
    T2: Floats

    def summary(self, digits: int = 4) -> str:
        """The scatters' names, the skewnesses and the kurtoses."""
        return Printout(
            "\nICS based on two scatter matrices and two location estimates\n"
            f"S1:  {self.S1name}\nS2:  {self.S2name}\n\n"
            "The generalized skewness measures of the components are:\n"
            f"{format_vector(self.gSkew.round(digits))}\n\n"
            f"{_KURTOSIS_HEADING}\n{format_vector(self.gKurt.round(digits))}"
        )

    def __repr__(self) -> str:
        return f"$gSkew\n{format_vector(self.gSkew)}\n\n{super().__repr__()}"


class _EvaluatedScatter(NamedTuple):
    matrix: Floats
    location: Floats | None
    label: str


def _evaluate_scatter(
    scatter: Any, keywords: ScatterKeywords, sample: Sample, name: str
) -> _EvaluatedScatter:
    """Evaluate the `ScatterArgument` called `name` on `sample`."""
    label = name
    if callable(scatter):
        # np.cov expects variables in rows, unlike R's cov.
        function = cov if scatter is np.cov else scatter
        label = getattr(function, "__name__", name).replace("_", ".")
        scatter = apply_to_sample(function, sample, **(keywords or {}))
    label = getattr(scatter, "label", label)
    if isinstance(scatter, Mapping):
        location, matrix, *_ = scatter.values()
    elif is_dataclass(scatter):
        location, matrix, *_ = vars(scatter).values()
    else:
        location = None
        matrix = scatter
    if np.ndim(matrix) != 2:
        raise TypeError(
            f"{name} must be a matrix, or a function that returns one, such as cov4; "
            f"got {type(matrix).__name__}."
        )
    location = evaluate_vector_argument(location, sample, f"{name}'s location")
    matrix = validate_symmetric_matrix(matrix, sample, name)
    return _EvaluatedScatter(matrix, location, label)


def _is_equivariant_moment(scatter: ScatterArgument, keywords: ScatterKeywords) -> bool:
    """Return whether this is a closed-form scatter about the mean."""
    is_moment = any(scatter is function for function in _MOMENT_FUNCTIONS)
    return is_moment and "location" not in (keywords or {})


def _diagonalize_scatters(
    sample: Sample,
    S1: ScatterArgument,
    S2: ScatterArgument,
    S1_args: ScatterKeywords,
    S2_args: ScatterKeywords,
    *,
    whiten_first: bool,
) -> tuple[Floats, Floats, _EvaluatedScatter, _EvaluatedScatter]:
    """Solve ``W S1 W' = I`` and ``W S2 W' = diag(kurtoses)``.

    Returns the kurtoses (p,) in decreasing order, the unmixing matrix W (p, p), and
    both scatters in the units of the data. With `whiten_first`, `S2` is evaluated on
    the data whitened by the symmetric root of `S1`.
    """
    check_more_rows_than_columns(sample, "ICS")
    if callable(S1):
        # Raises for a collinear column, which would otherwise be reported for S1.
        factor = compute_covariance_factor(sample)
    first = _evaluate_scatter(S1, S1_args, sample, "S1")
    # The covariance's factor comes from the rows, by QR if they are ill-conditioned.
    if not any(S1 is function for function in _COVARIANCE_FUNCTIONS):
        factor = read_cholesky_factor(first.matrix, sample, "S1")
    rotation = compute_symmetric_root_rotation(factor)
    inverse_root = whiten_rows(np.eye(sample.p), factor) @ rotation
    # Whitening changes an equivariant scatter only by making it more accurate.
    if whiten_first or _is_equivariant_moment(S2, S2_args):
        rows = whiten_preserving_ties(sample.values, factor)
        whitened = sample.replace_values(np.einsum("ij,jk", rows, rotation))
        relative_scatter, location, label = _evaluate_scatter(
            S2, S2_args, whitened, "S2"
        )
        root = factor @ rotation
        if location is not None:
            location = root @ location
        second = _EvaluatedScatter(root @ relative_scatter @ root.T, location, label)
    else:
        second = _evaluate_scatter(S2, S2_args, sample, "S2")
        relative_scatter = inverse_root.T @ second.matrix @ inverse_root
    kurtoses, eigenvectors = np.linalg.eigh(relative_scatter)
    unmixing = (inverse_root @ eigenvectors[:, ::-1]).T
    return kurtoses[::-1], unmixing, first, second


def _normalize_unmixing_rows(unmixing: Floats) -> Floats:
    """Scale each row to norm 1, with its entry of largest magnitude positive."""
    largest = np.take_along_axis(unmixing, np.abs(unmixing).argmax(1)[:, None], 1)
    return normalize_rows(unmixing * np.sign(largest))


def _flip_to_right_skew(unmixing: Floats, sample: Sample) -> tuple[Floats, Floats]:
    """Flip rows of `unmixing` (p, p) so that no component's mean is below its median.

    Returns the new matrix and each component's mean minus median, shape (p,).
    """
    scores = sample.values @ unmixing.T
    skewness = scores.mean(axis=0) - np.median(scores, axis=0)
    return unmixing * np.where(skewness < 0, -1, 1)[:, None], np.abs(skewness)


def _get_variable_names(sample: Sample) -> list[str] | None:
    return None if sample.columns is None else list(map(str, sample.columns.tolist()))


@suggest_keywords
def ICS(
    X: ArrayLike,
    S1: ScatterArgument = ICS_cov,
    S2: ScatterArgument = ICS_cov4,
    S1_args: ScatterKeywords = None,
    S2_args: ScatterKeywords = None,
    algorithm: str = "whiten",
    center: bool = False,
    fix_signs: str = "scores",
    na_action: NaAction = "fail",
) -> InvariantCoordinates:
    """Coordinates in which `S1` is the identity and `S2` is diagonal.

    Each scatter is a matrix, a result of `ICS_cov` or another ``ICS_*`` function, or
    a function that returns either. `algorithm` is "whiten", "standard" or "QR"; only
    "standard" applies `S2` to the data as given. `fix_signs` is "scores" or "W".
    """
    algorithm = match_arg(algorithm, ("whiten", "standard", "QR"), "algorithm")
    fix_signs = match_arg(fix_signs, ("scores", "W"), "fix_signs")
    if not callable(S2):
        algorithm = "standard"
    sample = read_multivariate_sample(X, na_action)
    kurtoses, unmixing, first, second = _diagonalize_scatters(
        sample, S1, S2, S1_args, S2_args, whiten_first=algorithm != "standard"
    )
    if fix_signs == "W":
        unmixing = _normalize_unmixing_rows(unmixing)
        skewness = None
    else:
        unmixing, skewness = _flip_to_right_skew(unmixing, sample)
    origin = first.location if validate_bool("center", center) else None
    if center and origin is None:
        warn_at_caller(
            "S1 has no location, so the scores are not centred. ICS_cov has one."
        )
    centered = sample.values if origin is None else sample.values - origin
    return InvariantCoordinates(
        gen_kurtosis=kurtoses,
        W=unmixing,
        scores=centered @ unmixing.T,
        gen_skewness=skewness,
        S1_label=first.label,
        S2_label=second.label,
        S1_args=dict(S1_args or {}),
        S2_args=dict(S2_args or {}),
        algorithm=algorithm,
        center=origin is not None,
        fix_signs=fix_signs,
        _columns=_get_variable_names(sample),
    )


@suggest_keywords
def ics(
    X: ArrayLike,
    S1: ScatterArgument = cov,
    S2: ScatterArgument = cov4,
    S1args: ScatterKeywords = None,
    S2args: ScatterKeywords = None,
    stdB: str = "Z",
    stdKurt: bool = True,
    na_action: NaAction = "fail",
) -> S4Coordinates:
    """The older form of `ICS`.

    `stdB` is "Z" for right-skewed scores, or "B" for unmixing rows of length 1.
    With `stdKurt` the kurtoses have product 1.
    """
    stdB = match_arg(stdB, ("Z", "B"), "stdB")
    sample = read_multivariate_sample(X, na_action)
    kurtoses, unmixing, first, second = _diagonalize_scatters(
        sample, S1, S2, S1args, S2args, whiten_first=False
    )
    if stdB == "B":
        unmixing = _normalize_unmixing_rows(unmixing)
    else:
        unmixing, _ = _flip_to_right_skew(unmixing, sample)
    if validate_bool("stdKurt", stdKurt):
        kurtoses = _scale_to_unit_product(kurtoses)
    return S4Coordinates(
        gKurt=kurtoses,
        StandardizeB=stdB,
        StandardizegKurt=bool(stdKurt),
        **_build_s4_slots(sample, unmixing, first, second),
    )


@suggest_keywords
def ics2(
    X: ArrayLike,
    S1: ScatterArgument = MeanCov,
    S2: ScatterArgument = Mean3Cov4,
    S1args: ScatterKeywords = None,
    S2args: ScatterKeywords = None,
    na_action: NaAction = "fail",
) -> S4LocationCoordinates:
    """As `ics`, with the location of `S1` at zero and that of `S2` positive."""
    sample = read_multivariate_sample(X, na_action)
    kurtoses, unmixing, first, second = _diagonalize_scatters(
        sample, S1, S2, S1args, S2args, whiten_first=False
    )
    if first.location is None or second.location is None:
        raise ValueError("S1 and S2 must give a location too, as MeanCov and tM do.")
    skewness = unmixing @ (second.location - first.location)
    unmixing *= np.where(skewness < 0, -1, 1)[:, None]
    centered = sample.replace_values(sample.values - first.location)
    return S4LocationCoordinates(
        gSkew=np.abs(skewness),
        T1=first.location,
        T2=second.location,
        gKurt=kurtoses,
        StandardizeB="Z",
        StandardizegKurt=False,
        **_build_s4_slots(centered, unmixing, first, second),
    )


class _S4Slots(TypedDict):
    UnMix: Floats
    S1: Floats
    S2: Floats
    S1name: str
    S2name: str
    Scores: "pd.DataFrame"
    DataNames: list[str]


def _build_s4_slots(
    sample: Sample,
    unmixing: Floats,
    first: _EvaluatedScatter,
    second: _EvaluatedScatter,
) -> _S4Slots:
    """Return the fields that the results of `ics` and `ics2` have in common."""
    import pandas as pd

    scores = sample.values @ unmixing.T
    return {
        "UnMix": unmixing,
        "S1": first.matrix,
        "S2": second.matrix,
        "S1name": first.label,
        "S2name": second.label,
        "Scores": pd.DataFrame(scores, sample.index, _make_component_names(sample.p)),
        "DataNames": _get_variable_names(sample)
        or [f"X.{k + 1}" for k in range(sample.p)],
    }


def ics_components(object: S4Coordinates) -> "pd.DataFrame":
    """The scores of a result of `ics`."""
    if not isinstance(object, S4Coordinates):
        raise TypeError(
            f"ics_components takes a result of ics(X), not {type(object).__name__}. "
            "For ICS(X), call its components()."
        )
    return object.Scores
