"""Expressions of the C family as text, with no more parentheses than a reader needs."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Precedence(IntEnum):
    """From loosest to tightest. It is coarser than C's, so some parentheses are kept that C could do without."""

    CONDITIONAL = 0
    LOGIC = 1
    BITS = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    PREFIX = 6
    ATOM = 7


_PRECEDENCES = {
    **dict.fromkeys(("&&", "||"), Precedence.LOGIC),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), Precedence.BITS),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Precedence.COMPARISON),
    **dict.fromkeys("+-", Precedence.SUM),
    **dict.fromkeys("*/%", Precedence.PRODUCT),
}


class Expression(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM
    operator: str = ""
    """The outermost operator, if it is a binary one."""
    opposite: Expression | None = None
    """Its negation, where that is simpler than a `!` in front."""

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        """The text as an operand that must bind at least as tightly as `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def binary(left: Expression, operator: str, right: Expression) -> Expression:
    precedence = _PRECEDENCES[operator]
    # Few people remember how the bit operators rank, so their compound operands always get parentheses.
    needed = Precedence.PREFIX if precedence is Precedence.BITS else precedence + 1
    repeats = precedence is Precedence.LOGIC and left.operator == operator
    left_needs = precedence if repeats or precedence in (Precedence.SUM, Precedence.PRODUCT) else needed
    return Expression(f"{left.within(left_needs)} {operator} {right.within(needed)}", precedence, operator)


def prefix(operator: str, operand: Expression) -> Expression:
    return Expression(operator + operand.within(Precedence.ATOM), Precedence.PREFIX)


def negation(operand: Expression) -> Expression:
    return operand.opposite or prefix("!", operand)._replace(opposite=operand)


def conditional(condition: Expression, yes: Expression, no: Expression) -> Expression:
    parts = (part.within(Precedence.LOGIC) for part in (condition, yes, no))
    return Expression("{} ? {} : {}".format(*parts), Precedence.CONDITIONAL)
