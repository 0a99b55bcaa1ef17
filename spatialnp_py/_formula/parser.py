"""Parse a formula by R's grammar.

formulaic's parser is not used. It evaluates the arguments of a call as Python, where
``x^2`` is an exclusive or, ``a > 0 & b > 0`` has another precedence and ``as.factor``
is a syntax error.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

# Keeps the recursive functions on syntax trees within Python's recursion limit.
MAX_NESTING_DEPTH = 100

_TOKEN_PATTERN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
    |(?P<string>"[^"]*"|'[^']*')
    |(?P<name>`[^`]+`|(?:\w+::)?[\w.]+(?:\$[\w.]+)*)
    |%(?:in|/|\*|)%|\*\*|//|\|\||&&|[<>=!]=|\S""",
    re.VERBOSE,
)
_END_OF_INPUT = ""

# R's operator precedence. Python's spellings (//, % and **) are accepted too.
_NOT_PRECEDENCE = 3
_UNARY_SIGN_PRECEDENCE = 9
_BINARY_PRECEDENCE = {
    **dict.fromkeys(["|", "||"], 1),
    **dict.fromkeys(["&", "&&"], 2),
    **dict.fromkeys(["<", ">", "<=", ">=", "==", "!="], 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "//", "%"], 6),
    **dict.fromkeys(["%%", "%/%", "%in%"], 7),
    ":": 8,
    **dict.fromkeys(["^", "**"], 10),
}
_UNARY_OPERATORS = ("+", "-", "!", "~")
_CLOSING_BRACKETS = {"(": ")", "{": "}", "[": "]"}

VARIABLE_KINDS = ("name", "call", "{", "attribute")


class Node(NamedTuple):
    """A node of the syntax tree.

    ===================  =======================  ==================
    `kind`               `operands`               `value`
    ===================  =======================  ==================
    "constant"                                    number or string
    "name"                                        identifier
    "attribute"          owner                    attribute name
    "call"               callee, then arguments
    "="                  argument                 keyword
    "sum"                summands                 their signs
    operator or bracket  operands
    ===================  =======================  ==================
    """

    kind: str
    text: str  # the source, with normalized whitespace
    operands: tuple["Node", ...] = ()
    value: Any = None

    @property
    def label(self) -> str:
        """The name of the expression in result tables."""
        if self.kind == "name":
            return str(self.value)
        return self.text.strip("{}")

    @property
    def function_name(self) -> str | None:
        """The source of the callee, or None if the node is not a call."""
        return self.operands[0].text if self.kind == "call" else None


class _Token(NamedTuple):
    kind: str  # "number", "string", "name" or "symbol"
    text: str


def parse_formula(formula: str) -> tuple[Node, Node]:
    """Return the syntax trees of the left-hand and right-hand sides."""
    parser = _FormulaParser(formula)
    left_side = parser.parse_expression()
    parser.require_token("~")
    right_side = parser.parse_expression()
    parser.require_token(_END_OF_INPUT)
    # A chain such as a:b:c deepens the tree without recursion in the parser.
    nodes = [left_side, right_side]
    for depth in itertools.count(1):
        nodes = [operand for node in nodes for operand in node.operands]
        if not nodes:
            break
        _check_nesting_depth(depth)
    return left_side, right_side


def _check_nesting_depth(depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(
            "formula nests brackets, calls and operators beyond the maximum depth of "
            f"{MAX_NESTING_DEPTH}. Compute the inner expressions as columns of data."
        )


class _FormulaParser:
    """A precedence-climbing parser."""

    def __init__(self, formula: str) -> None:
        tokens = [
            _Token(match.lastgroup or "symbol", match[0])
            for match in _TOKEN_PATTERN.finditer(formula)
        ]
        tokens.append(_Token("symbol", _END_OF_INPUT))
        self._token_stack = tokens[::-1]
        self._depth = 0

    @property
    def _lookahead(self) -> str:
        return self._token_stack[-1].text

    def require_token(self, expected: str) -> None:
        """Consume the next token, or raise ValueError if it is not `expected`."""
        if self._lookahead != expected:
            self._raise_unexpected_token()
        self._token_stack.pop()

    def parse_expression(self, outer_precedence: int = 0) -> Node:
        """Parse up to the first operator whose precedence is not above the outer."""
        _check_nesting_depth(self._depth)
        self._depth += 1
        left = self._parse_operand()
        while _BINARY_PRECEDENCE.get(self._lookahead, 0) > outer_precedence:
            if self._lookahead in ("+", "-"):
                left = self._parse_sum(left)
            else:
                left = self._parse_binary_operation(left)
        self._depth -= 1
        return left

    def _parse_sum(self, first: Node) -> Node:
        """Parse ``first + b - c`` as one node, so that a sum may have any length."""
        signs = [""]
        summands = [first]
        text = first.text
        while self._lookahead in ("+", "-"):
            sign = self._token_stack.pop().text
            signs.append(sign)
            summands.append(self.parse_expression(_BINARY_PRECEDENCE[sign]))
            text += f" {sign} {summands[-1].text}"
        return Node("sum", text, tuple(summands), tuple(signs))

    def _parse_binary_operation(self, left: Node) -> Node:
        operator = self._token_stack.pop().text
        # The cap makes powers right-associative.
        precedence = min(_BINARY_PRECEDENCE[operator], _UNARY_SIGN_PRECEDENCE)
        right = self.parse_expression(precedence)
        separator = operator if operator in ("^", ":") else f" {operator} "
        return Node(operator, left.text + separator + right.text, (left, right))

    def _parse_operand(self) -> Node:
        token = self._token_stack[-1]
        if token.text in _UNARY_OPERATORS:
            return self._parse_unary_operation()
        if token.text in _CLOSING_BRACKETS:
            return self._parse_suffixes(self._parse_brackets())
        if token.kind == "symbol":
            self._raise_unexpected_token()
        return self._parse_suffixes(_build_leaf_node(self._token_stack.pop()))

    def _parse_unary_operation(self) -> Node:
        symbol = self._token_stack.pop().text
        precedence = _NOT_PRECEDENCE if symbol == "!" else _UNARY_SIGN_PRECEDENCE
        operand = self.parse_expression(precedence)
        operator = "!" if symbol == "~" else symbol  # Python's elementwise negation
        return Node(operator, symbol + operand.text, (operand,))

    def _parse_brackets(self) -> Node:
        opening = self._token_stack.pop().text
        closing = _CLOSING_BRACKETS[opening]
        if opening == "[":
            operands = self._parse_arguments(closing)
        else:
            operands = (self.parse_expression(),)
            self.require_token(closing)
        return Node(opening, opening + _format_arguments(operands) + closing, operands)

    def _parse_suffixes(self, node: Node) -> Node:
        """Parse calls and attributes after `node`, as in ``(x > 1).astype(int)``."""
        while self._lookahead == "(" or re.fullmatch(r"(\.\w+)+", self._lookahead):
            suffix = self._token_stack.pop().text
            if suffix == "(":
                arguments = self._parse_arguments(")")
                text = f"{node.text}({_format_arguments(arguments)})"
                node = Node("call", text, (node, *arguments))
                continue
            for name in suffix.split(".")[1:]:
                node = Node("attribute", f"{node.text}.{name}", (node,), value=name)
        return node

    def _parse_arguments(self, closing_bracket: str) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while self._lookahead != closing_bracket:
            if arguments:
                self.require_token(",")
            arguments.append(self._parse_argument())
        self._token_stack.pop()
        return tuple(arguments)

    def _parse_argument(self) -> Node:
        expression = self.parse_expression()
        if self._lookahead != "=":
            return expression
        self._token_stack.pop()
        keyword = expression.text if expression.operands else expression.value
        argument = self.parse_expression()
        return Node("=", f"{expression.text}={argument.text}", (argument,), keyword)

    def _raise_unexpected_token(self) -> NoReturn:
        if self._lookahead == "[":
            raise ValueError(
                "Subscripts are not supported in formula. Name the columns, as in "
                "cbind(a, b), and select rows before the call."
            )
        token = "end" if self._lookahead == _END_OF_INPUT else repr(self._lookahead)
        raise ValueError(
            f"Unexpected {token} in formula. Put a name with spaces or symbols in "
            "`backticks`, and pass any other code as a function in context=."
        )


def _build_leaf_node(token: _Token) -> Node:
    """Return the node of a number, string or name."""
    text = token.text
    if token.kind == "number":
        digits = text.rstrip("L")
        number = int(digits) if digits.isdigit() else float(digits)
        return Node("constant", text, value=number)
    if token.kind == "string":
        return Node("constant", text, value=text[1:-1])
    if text.startswith("`"):
        return Node("name", text, value=text[1:-1])
    return Node("name", text, value=text.rpartition("::")[2])  # drop the R package


def _format_arguments(arguments: Sequence[Node]) -> str:
    return ", ".join(argument.text for argument in arguments)


def split_summands(node: Node) -> list[tuple[str, Node]]:
    """Return (sign, operand) pairs of ``a + b - c``. The first sign is empty."""
    if node.kind != "sum":
        return [("", node)]
    return list(zip(node.value, node.operands, strict=True))


def list_names(node: Node) -> list[str]:
    """Return the identifiers in an expression, including those in ``Q("...")``."""
    if node.kind == "name":
        return [node.value]
    if node.function_name == "Q":
        return [argument.value for argument in node.operands[1:]]
    return [name for operand in node.operands for name in list_names(operand)]


def split_responses(left_side: Node) -> list[Node]:
    """Split the left-hand side at its plus signs; raise ValueError if ambiguous."""
    summands = split_summands(left_side)
    signs = [sign for sign, _ in summands]
    if "+" not in signs:
        return [left_side]
    responses = [node for _, node in summands]
    if "-" in signs or any(node.kind not in VARIABLE_KINDS for node in responses):
        raise ValueError(
            f"{left_side.text} could be one response or several. Write "
            f"I({left_side.text}) for one, or list several in cbind(...)."
        )
    return responses
