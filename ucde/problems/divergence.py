"""The derivative of a bracket that jumps. It is kept whole, since it says that the bracket's content is continuous."""

import sympy

from ucde.problems.functions import Switch
from ucde.problems.interpolation import KinkedLookup
from ucde.problems.symbols import terms_in, total_derivative


class Divergence(sympy.Function):
    """The arguments are the content and the axis."""

    @property
    def content(self) -> sympy.Expr:
        return self.args[0]

    @property
    def axis(self) -> int:
        return int(self.args[1])


def outermost(expression: sympy.Expr) -> list[Divergence]:
    if isinstance(expression, Divergence):
        return [expression]
    return list(dict.fromkeys(each for part in expression.args if part.has(Divergence) for each in outermost(part)))


def expanded(expression: sympy.Expr) -> sympy.Expr:
    """As it is away from the jumps."""
    kept = outermost(expression)
    return expression.xreplace({each: total_derivative(expanded(each.content), each.axis) for each in kept})


def has_tabulated_coefficient(content: sympy.Expr) -> bool:
    """As k(T)*T' has. Its derivative would jump at every row, in places that move with the solution."""
    read = terms_in(content.atoms(KinkedLookup))
    highest = max((sum(term.orders) for term in terms_in([content])), default=0)
    return bool(read) and all(sum(term.orders) < highest for term in read)


def jump_triggers(expression: sympy.Expr) -> list[sympy.Expr]:
    switches = sorted(expression.atoms(Switch), key=sympy.default_sort_key)
    return list(dict.fromkeys(trigger for switch in switches for trigger in switch.jump_triggers))
