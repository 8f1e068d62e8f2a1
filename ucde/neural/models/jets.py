"""Derivatives as truncated Taylor series: written out for tanh, and by torch.func for any other function.

A jet is a tensor (..., streams, points, units). Stream α holds the coefficient ∂^α z / α!, and stream 0 the value.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import factorial, prod

import torch
from torch import Tensor

Orders = tuple[int, ...]
Chain = Callable[[Tensor], tuple[Tensor, list[Tensor]]]  # a derivative at points, and those that led to it


@dataclass(frozen=True)
class Streams:
    """Multi-indices, each after all those below it. `splits[i]` lists the pairs (j, k) with α_j + α_k = α_i."""

    orders: tuple[Orders, ...]
    splits: tuple[tuple[tuple[int, int], ...], ...]


def streams_for(wanted: Iterable[Orders]) -> Streams:
    return _streams(frozenset(wanted))


@cache
def _streams(wanted: frozenset[Orders]) -> Streams:
    def below(alpha: Orders) -> Iterable[Orders]:
        return product(*(range(n + 1) for n in alpha))

    orders = sorted({beta for alpha in wanted for beta in below(alpha)}, key=lambda alpha: (sum(alpha), alpha))
    splits = (
        tuple((orders.index(beta), orders.index(tuple(a - b for a, b in zip(alpha, beta)))) for beta in below(alpha))
        for alpha in orders
    )
    return Streams(tuple(orders), tuple(splits))


def jet_of(function: Callable[[Tensor], Tensor], inputs: Tensor, streams: Streams) -> Tensor:
    """For a function of each point alone, and inputs that are an affine function of the variables."""
    zero, found = streams.orders[0], dict[Orders, Tensor]()

    def value(points: Tensor) -> tuple[Tensor, list[Tensor]]:
        return function(points), []

    for alpha in reversed(streams.orders):
        if alpha in found:
            continue
        chain: Chain = value
        passed = [zero]
        for axis in (axis for axis, order in enumerate(alpha) for _ in range(order)):
            chain = partial(_differentiated, chain, inputs[streams.orders.index(_raised(zero, axis))])
            passed.append(_raised(passed[-1], axis))
        highest, lower = chain(inputs[0])
        found.update(zip(passed, [*lower, highest]))
    divisors = (prod(map(factorial, alpha)) for alpha in streams.orders)
    return torch.stack([found[alpha] / n if n > 1 else found[alpha] for alpha, n in zip(streams.orders, divisors)])


def _raised(alpha: Orders, axis: int) -> Orders:
    return tuple(order + (other == axis) for other, order in enumerate(alpha))


def _differentiated(chain: Chain, direction: Tensor, points: Tensor) -> tuple[Tensor, list[Tensor]]:
    """In reverse mode, which in torch is several times faster than forward mode on networks this small."""
    values, pullback, lower = torch.func.vjp(chain, points, has_aux=True)  # type: ignore[misc]
    if values.shape[-1] == 1:
        slopes = (pullback(torch.ones_like(values))[0] * direction).sum(dim=-1, keepdim=True)
    else:  # the pullback is linear, and its own pullback pushes forward
        (slopes,) = torch.func.vjp(pullback, torch.zeros_like(values))[1]((direction,))
    return slopes, [*lower, values]


def _sum_of_products(products: list[tuple[float, Tensor, Tensor]]) -> Tensor:
    (factor, a, b), *rest = products
    total = a * b
    if factor != 1:
        total.mul_(factor)
    for factor, a, b in rest:
        total.addcmul_(a, b, value=factor)
    return total


def tanh_jet(z: Tensor, streams: Streams, for_pullback: bool = False) -> tuple[Tensor, list[Tensor]]:
    """The jet of h = tanh z, and the streams of its slope d = 1 - h².

    Along any axis i, ∂h = d ∂z, so α_i h_α = Σ β_i z_β d_(α-β).
    """
    inputs = z.unbind(-3)
    h = [torch.sigmoid(2 * inputs[0]).mul(2).sub_(1)]  # several times faster than torch.tanh in float64
    d: list[Tensor] = []
    for i, (alpha, splits) in enumerate(zip(streams.orders, streams.splits)):
        if i:
            axis = min((a for a, n in enumerate(alpha) if n), key=alpha.__getitem__)
            shares = [(streams.orders[j][axis] / alpha[axis], j, k) for j, k in reversed(splits)]
            h.append(_sum_of_products([(share, inputs[j], d[k]) for share, j, k in shares if share]))
        if for_pullback or sum(alpha) < sum(streams.orders[-1]):
            slope = _sum_of_products([(-1 if j == k else -2, h[j], h[k]) for j, k in splits if j <= k])
            d.append(slope if i else slope.add_(1))
    return torch.stack(h, dim=-3), d


def tanh_pullback(sensitivity: Tensor, slope: list[Tensor], streams: Streams) -> Tensor:
    """From sensitivities to the streams of h, those to the streams of z. As series, δh = d δz."""
    outer = sensitivity.unbind(-3)
    result = sensitivity * slope[0].unsqueeze(-3)
    inner = result.unbind(-3)
    for i, splits in enumerate(streams.splits):
        for j, k in splits:
            if k:
                inner[j].addcmul_(outer[i], slope[k])
    return result
