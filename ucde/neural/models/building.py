"""From a target to a network and its first weights, and from a saved run back to a network."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from ucde.errors import InputError
from ucde.neural.models.jets import streams_for
from ucde.neural.models.module import ModuleNetwork
from ucde.neural.models.network import Network
from ucde.neural.models.tanh import TanhNetwork
from ucde.neural.randomness import seeded
from ucde.posterior import State
from ucde.settings.targets import Target, blamed_on, trusted

MAX_WEIGHTS = 10_000_000


def build_network(source: Target, inputs: int, outputs: int, seed: int, device: torch.device) -> tuple[Network, Tensor]:
    network = _wrapped(source, inputs, outputs, seed, device)
    weights = network.own_weights()
    if _is_plain_tanh(network.module):
        return TanhNetwork(tuple(network.widths)), weights
    with blamed_on(f"network: torch.func cannot differentiate {source.name}"):
        streams, tape = streams_for([(1,)]), list[object]()
        rows = weights.new_zeros(1, len(network.probes), len(weights))
        jet = network.forward(network.layers(weights), network.probes.expand(2, -1, -1).clone(), streams, tape)
        network.add_jacobian(network.layers(weights), tape, streams, jet[None], rows)
    return network, weights


def _wrapped(source: Target, inputs: int, outputs: int, seed: int, device: torch.device) -> ModuleNetwork:
    with seeded(seed):
        if isinstance(source.target, nn.Module):
            module = deepcopy(source.target)
        else:
            module = source.call("network", inputs=inputs, outputs=outputs)
        if not isinstance(module, nn.Module):
            raise InputError(f"network: {source.name} returned {type(module).__name__}, not a torch.nn.Module")
        with blamed_on(f"network: {source.name} failed on points of {inputs} inputs"):
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module(torch.zeros(2, inputs))
            if (count := sum(value.numel() for value in module.parameters())) > MAX_WEIGHTS:
                raise InputError(f"network: {source.name} has {count:,} weights; the limit is {MAX_WEIGHTS:,}")
            return ModuleNetwork(module.eval(), source, inputs, outputs, device)


def _is_plain_tanh(module: nn.Module) -> bool:
    if type(module) is not nn.Sequential or len(module) % 2 == 0:
        return False
    kinds = [type(part) for part in module]
    names = [name for name, value in module.named_parameters() if value.requires_grad]
    expected = [f"{index}.{name}" for index in range(0, len(kinds), 2) for name in ("weight", "bias")]
    return kinds == [nn.Linear, nn.Tanh] * (len(kinds) // 2) + [nn.Linear] and names == expected


def saved_network(state: State, weights: Tensor) -> Network:
    if "module" not in state:
        return TanhNetwork(tuple(state["sizes"]))
    source = trusted("network", state["module"])
    inputs, outputs = state["sizes"]
    network = _wrapped(source, inputs, outputs, 0, weights.device)
    saved = {name: torch.tensor(value, device=weights.device) for name, value in state["constants"].items()}
    is_alike = network.size == len(weights) and _shapes(saved) == _shapes(network.constants)
    network.constants = saved
    if not is_alike or not np.allclose(network.probed(weights).cpu(), state["probed"], 1e-7, 1e-10, equal_nan=True):
        raise InputError(
            f"{source.name} no longer computes what it did when this run was saved; restore it, or train again"
        )
    return network


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in tensors.items()}
