"""A griffe extension that expands the shared parameter docs in API docstrings."""

from pkgutil import resolve_name

import griffe


class SharedKeywords(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if not obj.docstring:
            return
        text = obj.docstring.value
        if obj.is_function and "%(" in text:
            # griffe parses the source, but the placeholders are expanded on import.
            text = resolve_name(obj.path).__doc__
        # Markdown has no equivalent of reST's citation marker.
        obj.docstring.value = text.replace(".. [1] ", "")
