"""R's generic functions. Each calls the result's method of the same name."""

from typing import TYPE_CHECKING, Any, TypeAlias

from ..._types import Floats
from ..arguments import RIndex
from .coordinates import InvariantCoordinates, S4Coordinates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_Coordinates: TypeAlias = InvariantCoordinates | S4Coordinates


def _validate_coordinates(result: object, function_name: str) -> _Coordinates:
    if not isinstance(result, _Coordinates):
        raise TypeError(
            f"{function_name} takes a result of ICS, ics or ics2; "
            f"got {type(result).__name__}."
        )
    return result


def components(
    x: InvariantCoordinates,
    select: RIndex = None,
    drop: bool = False,
    index: RIndex = None,
) -> Floats:
    """The scores of a result of `ICS`."""
    if not isinstance(x, InvariantCoordinates):
        raise TypeError(
            f"components takes a result of ICS(X); got {type(x).__name__}. "
            "For ics(X), call ics_components."
        )
    return x.components(select, drop, index)


def coef(object: _Coordinates, *args: Any, **options: Any) -> Floats:
    """The unmixing matrix."""
    return _validate_coordinates(object, "coef").coef(*args, **options)


def fitted(object: _Coordinates, *args: Any, **options: Any) -> Floats:
    """The data reconstructed from some components."""
    return _validate_coordinates(object, "fitted").fitted(*args, **options)


def summary(object: _Coordinates, digits: int = 4) -> str:
    """The text of R's summary."""
    return _validate_coordinates(object, "summary").summary(digits)


def show(object: _Coordinates) -> None:
    """Print the result."""
    print(_validate_coordinates(object, "show"))


def plot(x: _Coordinates, *args: Any, **options: Any) -> "Figure":
    """Plot components against each other."""
    return _validate_coordinates(x, "plot").plot(*args, **options)


def screeplot(x: _Coordinates, *args: Any, **options: Any) -> "Axes":
    """Plot the components' kurtoses."""
    return _validate_coordinates(x, "screeplot").screeplot(*args, **options)
