"""The library's exception and warning types.

Every exception is a `ValueError`. Internal code catches these types, never a bare
`ValueError`, so that a programming error is not mistaken for a property of the data.
"""


class DataError(ValueError):
    """The arguments are valid, but the method has no answer for these data."""

    diagnosis = ""  # a sentence that names the columns responsible, if they are known


class NoSolutionError(DataError):
    """The estimating equations have no solution for these data."""


class RankDeficientError(DataError):
    """A column is constant, or is a linear combination of other columns."""


class InsufficientDataError(DataError):
    """There are too few rows, groups or clusters for the method."""


class ConvergenceWarning(UserWarning):
    """An iteration reached `max_iter` before it converged."""


_WARNING_SUBCLASSES: dict[type[Warning], type[Warning]] = {}


def register_warning_subclass(category: type[Warning], subclass: type[Warning]) -> None:
    """Issue every later warning of `category` as its `subclass`.

    The estimators register one that also derives from scikit-learn's category, which
    this module cannot import without slowing down the plain functions.
    """
    _WARNING_SUBCLASSES[category] = subclass


def resolve_warning_category(category: type[Warning]) -> type[Warning]:
    """Return the registered subclass of `category`, or `category` if it has none."""
    return _WARNING_SUBCLASSES.get(category, category)
