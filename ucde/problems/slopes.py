"""Derivatives of sums, products and powers by the plain rules. SymPy's own asks costly questions of every part."""

import sympy


def slope(expression: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    if expression == symbol:
        return sympy.S.One
    if not expression.has(symbol):
        return sympy.S.Zero
    parts = expression.args
    if expression.is_Add:
        return sympy.Add(*(slope(part, symbol) for part in parts if part.has(symbol)))
    if expression.is_Mul:
        varying = (index for index, part in enumerate(parts) if part.has(symbol))
        return sympy.Add(*(sympy.Mul(*parts[:i], slope(parts[i], symbol), *parts[i + 1 :]) for i in varying))
    if expression.is_Pow and parts[1].is_Number:
        base, exponent = parts
        return sympy.Mul(exponent, base ** (exponent - 1), slope(base, symbol))
    return expression.diff(symbol)
