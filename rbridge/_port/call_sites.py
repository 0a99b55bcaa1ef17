"""The statement of the R script that made each call."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rbridge import _session
from rbridge._audit import DOCUMENT_SUFFIXES, R_DIRECTORY, AuditedCall


@dataclass(frozen=True)
class CallSite:
    """A call in the source. r/call_sites.R finds them."""

    code: str
    statement: str  # the source text of the statement that contains the call
    file: str
    line: int
    variable: str  # the variable that the result is assigned to, or empty
    is_repeated: bool  # whether it is in a loop or a function


def locate_calls(
    script: Path, calls: Sequence[AuditedCall]
) -> dict[AuditedCall, CallSite]:
    """Return the site of each call whose code appears in `script`."""
    calls_by_code = defaultdict(list)
    for call in calls:
        if not call.record.calling_function:
            calls_by_code[call.record.code].append(call)
    sites_by_code = defaultdict(list)
    for site in _list_call_sites(script, {call.record.name for call in calls}):
        sites_by_code[site.code].append(site)
    site_by_call: dict[AuditedCall, CallSite] = {}
    for code, matching_calls in calls_by_code.items():
        sites = _repeat_sites(sites_by_code[code], len(matching_calls))
        site_by_call.update(zip(matching_calls, sites, strict=False))
    return site_by_call


def _list_call_sites(script: Path, function_names: set[str]) -> list[CallSite]:
    paths = [R_DIRECTORY / "quarto.R", R_DIRECTORY / "call_sites.R"]
    source = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    values = {
        "path": script,
        "function_names": sorted(function_names),
        "is_document": script.suffix.lower() in DOCUMENT_SUFFIXES,
    }
    code = f"{source}\nlist_call_sites(path, function_names, is_document)"
    try:
        with warnings.catch_warnings(action="ignore", category=_session.RWarning):
            return [CallSite(**fields) for fields in _session.evaluate(code, values)]
    except _session.RError:  # as for a missing include; comments then lack line numbers
        return []


def _repeat_sites(sites: Sequence[CallSite], call_count: int) -> list[CallSite]:
    """Return the sites of `call_count` calls that have the same code.

    A heuristic: each site runs once, and loops and functions share the other calls.
    """
    repeated_count = sum(site.is_repeated for site in sites)
    surplus = max(call_count - len(sites), 0)
    extra_count = -(-surplus // repeated_count) if repeated_count else 0
    return [site for site in sites for _ in range(1 + extra_count * site.is_repeated)]
