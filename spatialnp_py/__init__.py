"""Multivariate sign and rank tests, and robust location, shape and components.

Names load on first use, so that importing the package costs almost nothing.
"""

from importlib import resources as _resources

import lazy_loader

with _resources.as_file(_resources.files(__name__) / "__init__.pyi") as _stub:
    _load, _, __all__ = lazy_loader.attach_stub(__name__, str(_stub))
__all__.remove("plot")  # `import *` and help() must work without matplotlib
__dir__ = __all__.copy
__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    if name in __all__ or name == "plot":
        globals()[name] = attribute = _load(name)
        return attribute
    message = f"module {__name__!r} has no attribute {name!r}"
    if not name.startswith("_") and name in _load("compat").__all__:
        message += f". That is R's name: use spatialnp_py.compat.{name}"
    raise AttributeError(message)
