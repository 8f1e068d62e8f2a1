"""Whether a trained network has the derivatives that an equation takes of it. A residual cannot see a kink."""

import numpy as np
import torch
from torch import Tensor

from ucde.neural.models.jets import streams_for
from ucde.neural.models.network import Network

LINES, CELLS, ZOOMS = 16, 128, 3  # the last cells are 5e-7 of the axis long
JUMP = 1e-7  # of a derivative's size. In such a cell the trapezoid rule leaves far less on a continuous one


def has_jumps(network: Network, weights: Tensor, box: np.ndarray, axis: int, order: int) -> bool:
    """Whether a derivative below `order` jumps along the axis, in a box (2, inputs) of the network's inputs."""
    if network.is_smooth or not order:
        return False
    streams, layers = streams_for([(order,)]), network.layers(weights)
    starts = weights.new_tensor(np.random.default_rng(0).uniform(box[0], box[1], (LINES, box.shape[1])))
    low, width = weights.new_full((LINES, 1), box[0, axis]), box[1, axis] - box[0, axis]
    raising = torch.arange(1, order + 1, device=weights.device).view(-1, 1, 1, 1)
    sizes = None
    for _ in range(ZOOMS):
        width /= CELLS
        inputs = weights.new_zeros(order + 1, LINES, CELLS + 1, box.shape[1])
        inputs[0], inputs[1, ..., axis] = starts[:, None], 1
        inputs[0, ..., axis] = low + width * torch.arange(CELLS + 1, device=weights.device)
        jet = network.forward(layers, inputs.flatten(1, 2), streams).unflatten(1, (LINES, -1))
        sizes = jet[:-1].abs().amax(dim=(1, 2), keepdim=True).clamp(min=1e-300) if sizes is None else sizes
        integrals = raising * width * (jet[1:, :, 1:] + jet[1:, :, :-1]) / 2
        allowed = raising * width * jet[1:].diff(dim=2).abs()  # a jump of the next derivative explains this much
        gaps = (((jet[:-1].diff(dim=2) - integrals).abs() - allowed) / sizes).amax(dim=(0, 3))
        low = low + width * gaps.argmax(dim=1, keepdim=True)
    return bool(gaps.max() > JUMP)
