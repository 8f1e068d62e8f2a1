"""The order in which groups of patches are joined, as the rows between them are eliminated.

Patch k is group k, and each join makes the next group.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from functools import reduce

import numpy as np

from ucde.neural.domain.cover import Cover

Join = tuple[int, int]


def joins_of(cover: Cover, first: np.ndarray, second: np.ndarray) -> list[Join]:
    """For shared rows between the patches `first` and `second`.

    In space the mesh's own cuts take half the work. In a plane they take four times as much, around a singular point.
    """
    is_plane = len(np.unique(cover.mesh.axis)) <= 2
    return list(_cheapest_first(len(cover), first, second)) if is_plane else _along_cuts(cover)


def _cheapest_first(count: int, first: np.ndarray, second: np.ndarray) -> Iterator[Join]:
    """Always the pair that leaves the smallest matrix for each row that it eliminates."""
    shared = {group: Counter[int]() for group in range(count)}
    pairs, rows = np.unique(first * count + second, return_counts=True)
    for a, b, own in zip((pairs // count).tolist(), (pairs % count).tolist(), rows.tolist()):
        if a != b:
            shared[a][b] += own
            shared[b][a] += own
    outer = [shared[group].total() for group in range(count)]

    def priced(a: int, b: int) -> tuple[float, int, int]:
        return (outer[a] + outer[b] - 2 * shared[a][b]) ** 2 / shared[a][b], a, b

    queue = sorted(priced(a, b) for a in shared for b in shared[a] if a < b)
    while queue:
        _, a, b = heapq.heappop(queue)
        if a not in shared or b not in shared:
            continue
        yield a, b
        group, around = len(outer), shared.pop(a) + shared.pop(b)
        del around[a], around[b]
        shared[group] = around
        outer.append(around.total())
        for other, own in around.items():
            del shared[other][a], shared[other][b]
            shared[other][group] = own
            heapq.heappush(queue, priced(other, group))


def _along_cuts(cover: Cover) -> list[Join]:
    joins, firsts = list[Join](), np.searchsorted(cover.leaves, np.arange(len(cover.mesh) + 1)).tolist()

    def joined(a: int, b: int) -> int:
        joins.append((a, b))
        return len(cover) + len(joins) - 1

    def subtree(first: int, last: int) -> list[int]:
        """Its group, unless it holds no patch."""
        if first == last:
            groups = list(range(firsts[first], firsts[first + 1]))
        else:
            cut = cover.mesh.cut_between(first, last)
            groups = subtree(first, cut) + subtree(cut + 1, last)
        return [reduce(joined, groups)] if groups else []

    subtree(0, len(cover.mesh) - 1)
    return joins
