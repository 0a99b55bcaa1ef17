"""The verdicts of a comparison or an audit."""

from enum import StrEnum


class Verdict(StrEnum):
    """From most to least severe. The values are public: reports and files show them."""

    UNEXPLAINED = "UNEXPLAINED"
    UNVERIFIED = "unverified"
    IGNORED_ARGUMENT = "R ignored an argument"
    ONLY_R_RAISES = "only R refuses"
    NOT_CHECKED = "not checked"
    KNOWN_R_DEFECT = "known R defect"
    ACCEPTED = "accepted"
    NOT_DETERMINISTIC = "not deterministic"
    BOTH_RAISE = "both refuse"
    AGREES = "agrees"
