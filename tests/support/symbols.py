"""A little algebra that owes nothing to pfem: terms that can be written into a case, evaluated and differentiated."""

import numpy as np

_FUNCTIONS = {"sin": np.sin, "cos": np.cos, "exp": np.exp}


class Term:
    """An expression as text, with the terms that it is made of and its slope by each."""

    def __init__(self, text, parts=(), slopes=tuple):
        self.text, self._parts, self._slopes = text, parts, slopes

    def __str__(self):
        return self.text

    def __add__(self, other):
        return Term(f"({self} + {other})", (self, other), lambda: (1, 1)) if other != 0 else self

    def __mul__(self, other):
        if other in (0, 1):
            return self if other == 1 else 0
        return Term(f"({self} * {other})", (self, other), lambda: (other, self))

    def __pow__(self, power):
        return self if power == 1 else Term(f"({self} ** ({power}))", (self,), lambda: (power * self ** (power - 1),))

    def __sub__(self, other):
        return self + -1 * other

    def __rsub__(self, other):
        return -1 * self + other

    def __truediv__(self, other):
        return self * other**-1

    __radd__, __rmul__ = __add__, __mul__


def sin(term):
    return Term(f"sin({term})", (term,), lambda: (cos(term),))


def cos(term):
    return Term(f"cos({term})", (term,), lambda: (-1 * sin(term),))


def exp(term):
    return Term(f"exp({term})", (term,), lambda: (exp(term),))


def named(name, term):
    """Return the same term under a short name, which a case must define."""
    return Term(name, (term,), lambda: (1,))


def derivative(term, name):
    if not isinstance(term, Term):
        return 0
    if term.text == name:
        return 1
    return sum(slope * derivative(part, name) for part, slope in zip(term._parts, term._slopes(), strict=True))


def evaluate(term, **values):
    """Run its text, which is Python too."""
    return eval(str(term), _FUNCTIONS | values)
