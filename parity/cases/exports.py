"""`compat` has a function for each export of SpatialNP, ICSNP and ICS, and no other."""

from parity.cases import Case
from rbridge._counterparts import list_r_function_names
from spatialnp_py.compat import ics

DATA = {"nothing": dict}
_ICS_GENERICS = ("coef", "components", "fitted", "plot", "show", "summary")
HELPERS = {
    "function_names": list_r_function_names,
    "ICS_NAMES": {
        *list_r_function_names("ICS"),
        *(getattr(ics, name).__name__ for name in _ICS_GENERICS),
    }
    - {"ICS_mcd_raw", "ICS_mcd_rwt", "ICS_tcov"},  # ICSClust's
}

CASES = [
    Case(
        id=package,
        data="nothing",
        function="getNamespaceExports",
        r=f'paste(sort(getNamespaceExports("{package}"), method = "radix"), '
        'collapse = " ")',
        python=f'" ".join(sorted(function_names("{package}")))',
        packages=(package,),
    )
    for package in ("SpatialNP", "ICSNP")
]
CASES.append(
    Case(
        id="ICS",
        data="nothing",
        function="getNamespaceExports",
        r='paste(sort(grep("^[.]__", getNamespaceExports("ICS"), value = TRUE, '
        'invert = TRUE), method = "radix"), collapse = " ")',
        python='" ".join(sorted(ICS_NAMES))',
        packages=("ICS",),
    )
)
