"""Expand the right-hand side of a formula into terms, by R's rules.

formulaic's algebra is not used: it cannot limit the number of terms, and it expands
``(a + b + ...)^k`` in time that is exponential in k.
"""

import itertools
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from .parser import VARIABLE_KINDS, Node, list_names, split_summands

MAX_TERMS = 5000
# In parentheses, a logical expression such as (x > 1) is a variable too.
_LOGICAL_OPERATORS = ("<", ">", "<=", ">=", "==", "!=", "&", "!")

_Term: TypeAlias = frozenset[int]  # indices into the list of variables


class ExpandedTerms(NamedTuple):
    """The right-hand side of a formula, as terms in order of increasing degree."""

    variables: list[Node]
    terms: list[list[int]]  # indices into `variables`
    has_intercept: bool
    has_dot: bool


def expand_terms(right_side: Node, dot_columns: Sequence[Hashable]) -> ExpandedTerms:
    """Expand the right-hand side, in which ``.`` stands for `dot_columns`."""
    expander = _TermExpander(dot_columns)
    terms = [sorted(term) for term in sorted(expander.expand(right_side), key=len)]
    has_dot = "." in list_names(right_side)
    return ExpandedTerms(expander.variables, terms, expander.has_intercept, has_dot)


class _TermExpander:
    """Converts a syntax tree to terms. The last constant sets `has_intercept`."""

    def __init__(self, dot_columns: Sequence[Hashable]) -> None:
        self.variables: list[Node] = []
        self.has_intercept = True
        self._dot_columns = dot_columns
        self._term_by_label: dict[str, _Term] = {}

    def expand(self, node: Node, is_added: bool = True) -> list[_Term]:
        """`is_added` is False under an odd number of minus signs."""
        _validate_term(node)
        if node.kind == "constant":
            self.has_intercept = is_added == bool(node.value)
            return []
        if node.kind == "(":
            content = node.operands[0]
            if content.kind in _LOGICAL_OPERATORS:
                return [self._register_variable(content)]
            return self.expand(content, is_added)
        if node.text == ".":
            return _collect_terms(
                self._register_variable(Node("name", f"`{name}`", value=name))
                for name in self._dot_columns
            )
        if node.kind in VARIABLE_KINDS:
            return [self._register_variable(node)]
        if node.kind in ("+", "-"):
            return self._expand_sum([(node.kind, node.operands[0])], is_added)
        if node.kind == "sum":
            return self._expand_sum(split_summands(node), is_added)
        if node.kind in ("^", "**"):
            return self._expand_power(node, is_added)
        return self._expand_interaction(node, is_added)

    def _register_variable(self, node: Node) -> _Term:
        if node.label not in self._term_by_label:
            self._term_by_label[node.label] = frozenset([len(self.variables)])
            self.variables.append(node)
        return self._term_by_label[node.label]

    def _expand_sum(
        self, summands: list[tuple[str, Node]], is_added: bool
    ) -> list[_Term]:
        terms: dict[_Term, None] = {}  # an ordered set
        for sign, summand in summands:
            is_subtracted = sign == "-"
            for term in self.expand(summand, is_added != is_subtracted):
                if is_subtracted:
                    terms.pop(term, None)
                else:
                    terms[term] = None
            _check_term_count(len(terms))
        return list(terms)

    def _expand_power(self, node: Node, is_added: bool) -> list[_Term]:
        base, exponent = node.operands
        base_terms = self.expand(base, is_added)
        terms = base_terms
        # An interaction cannot contain more variables than there are.
        for _ in range(min(exponent.value, len(self.variables)) - 1):
            terms = _cross_terms(terms, base_terms)
        return terms

    def _expand_interaction(self, node: Node, is_added: bool) -> list[_Term]:
        """Expand ``*``, ``/``, ``:`` or ``%in%``."""
        left = self.expand(node.operands[0], is_added)
        right = self.expand(node.operands[1], is_added)
        if not (left and right):
            return left or right
        if node.kind == "*":
            return _collect_terms([*left, *right, *_cross_terms(left, right)])
        if node.kind == "/":
            nested = _cross_terms([frozenset.union(*left)], right)
            return _collect_terms([*left, *nested])
        if node.kind == "%in%":
            return _cross_terms(left, [frozenset.union(*right)])
        return _cross_terms(left, right)


def _cross_terms(left: list[_Term], right: list[_Term]) -> list[_Term]:
    """Return the interaction of each left term with each right term."""
    pairs = itertools.product(left, right)
    return _collect_terms(first | second for first, second in pairs)


def _collect_terms(terms: Iterable[_Term]) -> list[_Term]:
    """Return the distinct terms in order; raise as soon as they exceed the limit."""
    unique_terms: dict[_Term, None] = {}
    for term in terms:
        unique_terms[term] = None
        _check_term_count(len(unique_terms))
    return list(unique_terms)


def _check_term_count(term_count: int) -> None:
    if term_count > MAX_TERMS:
        raise ValueError(
            f"formula expands to more than the maximum of {MAX_TERMS:,} terms. Use "
            "fewer variables, or interactions of lower order."
        )


def _validate_term(node: Node) -> None:
    """Raise ValueError if `node` is not supported on the right-hand side."""
    operands = node.operands
    is_error_stratum = node.function_name == "Error" and len(operands) == 2
    if node.kind in ("|", "||") or is_error_stratum:
        cluster_name = re.split("[/:]", operands[1].label)[0].strip()
        raise ValueError(
            "Random effects and error strata are not supported. For repeated "
            f'measures, remove {node.text} and pass clusters="{cluster_name}".'
        )
    if node.function_name == "offset" and len(operands) == 2:
        raise ValueError(
            f"{node.text} is not supported. Subtract the offset from the responses: "
            f"I(y - {operands[1].text}) ~ ..."
        )
    if not _is_term_expression(node):
        raise ValueError(
            f"{node.text} is not a term. Put arithmetic and comparisons in I(...), "
            "and a name with spaces or symbols in `backticks`."
        )


def _is_term_expression(node: Node) -> bool:
    if node.kind in ("^", "**"):
        exponent = node.operands[1].value
        return isinstance(exponent, int) and exponent > 0
    if node.kind == "constant":
        return node.value in (0, 1)
    if node.kind in ("*", "/", ":", "%in%"):
        return all(operand.kind != "constant" for operand in node.operands)
    return node.kind in ("+", "-", "(", "sum", *VARIABLE_KINDS)
