"""Comparison rules and known defects, in one module for each R package."""

from rbridge._packages import ics, icsnp, mnm, spatialnp

RULES_BY_PACKAGE = {
    "SpatialNP": spatialnp.RULES,
    "MNM": mnm.RULES,
    "ICSNP": icsnp.RULES,
    "ICS": ics.RULES,
}
