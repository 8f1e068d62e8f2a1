import numpy as np
import pytest
import torch
from torch import nn

from ucde import InputError
from ucde.neural.models.building import build_network
from ucde.neural.models.builtin import mlp
from ucde.neural.models.jets import streams_for
from ucde.neural.models.module import ModuleNetwork
from ucde.neural.models.network import Flip
from ucde.neural.models.tanh import TanhNetwork
from ucde.settings.targets import Target

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)


def normal(*shape):
    return torch.tensor(RNG.standard_normal(shape))


def built(make, inputs=2, outputs=1, **options):
    return build_network(Target(make, options), inputs, outputs, 0, CPU)


def input_jet(streams, points):
    jet = torch.zeros(len(streams.orders), points, 2, dtype=torch.float64)
    jet[0] = normal(points, 2)
    for stream, orders in enumerate(streams.orders):
        if sum(orders) == 1:
            jet[stream, :, orders.index(1)] = 2
    return jet


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("wanted", [[(0, 0)], [(1, 0), (0, 2)], [(2, 1), (0, 4)]])
def test_the_fast_path_and_torch_func_agree(wanted, outputs):
    general = ModuleNetwork(mlp(2, outputs, 4, 2, "tanh"), Target(mlp), 2, outputs, CPU)
    fast, streams = TanhNetwork((2, 4, 4, outputs)), streams_for(wanted)
    inputs, weights, changes = input_jet(streams, 5), normal(3, fast.size), normal(3, fast.size)
    seeds = normal(3, len(streams.orders), 5, outputs)
    signs = [(normal(3, 1, 5, b.inputs).sign(), normal(3, 1, 5, b.outputs).sign()) for b in fast.blocks]

    def results(network):
        rows, gradients, tape = torch.zeros(3, 5, fast.size).double(), torch.zeros(2, 3, fast.size).double(), []
        one, batch = network.layers(weights[0]), network.layers(weights)
        yield network.forward(one, inputs, streams, tape)
        network.add_jacobian(one, tape, streams, seeds, rows)
        yield from (rows, network.design(batch, inputs, streams), network.forward_many(batch, inputs, streams))
        flip, tape = Flip(network.layers(changes), signs, network.layers(gradients[1])), []
        yield network.forward(batch, inputs.expand(3, -1, -1, -1), streams, tape, flip)
        network.add_gradient(batch, tape, streams, seeds, network.layers(gradients[0]), flip)
        yield gradients

    for ours, theirs in zip(results(fast), results(general), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-9)


def test_a_plain_tanh_module_takes_the_fast_path_with_its_own_weights():
    module = mlp(2, 1, 5, 2, "tanh").double()
    (network, weights), points = built(module), normal(1, 4, 2)
    assert isinstance(network, TanhNetwork)
    torch.testing.assert_close(network.forward(network.layers(weights), points, streams_for([(0, 0)])), module(points))


class Unusual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.last, self.unused = nn.Linear(6, outputs, bias=False), nn.Linear(2, 2)
        self.mixing, self.slope = torch.randn(inputs, 6), nn.Parameter(torch.tensor(0.7))
        self.twice, self.norm, self.drop = nn.Linear(6, 6), nn.LayerNorm(6), nn.Dropout(0.5)

    def forward(self, points):
        hidden = self.twice(self.twice(torch.sin(points @ self.mixing)).mul(self.slope).tanh_())
        return self.last(self.drop(self.norm(hidden)))


def test_every_kind_of_parameter_is_trained_and_the_last_layer_comes_last():
    (network, weights), streams = built(Unusual), streams_for([(0, 1)])
    inputs, layers, tape = input_jet(streams, 4), network.layers(weights), []
    jet = network.forward(layers, inputs, streams, tape)
    torch.testing.assert_close(network.design(layers, inputs, streams) @ weights[-6:], jet[..., 0])
    rows, step = torch.zeros(1, 4, network.size).double(), 1e-6 * normal(network.size)
    network.add_jacobian(layers, tape, streams, torch.ones(1, *jet.shape).double(), rows)
    ahead, behind = (network.forward(network.layers(weights + s), inputs, streams) for s in (step, -step))
    torch.testing.assert_close(rows[0] @ step, (ahead - behind).sum(dim=(0, 2)) / 2, rtol=1e-5, atol=1e-14)


def test_an_activation_after_the_last_layer_is_seen_even_at_zero_weights():
    module = nn.Sequential(nn.Linear(2, 3), nn.SiLU(), nn.Linear(3, 1), nn.Tanh())
    nn.init.zeros_(module[2].weight), nn.init.zeros_(module[2].bias)
    assert not built(module)[0].has_linear_output


class Centred(nn.Linear):
    def forward(self, points):
        return super().forward(points - points.mean(dim=0))


class Branching(nn.Linear):
    def forward(self, points):
        return super().forward(points if points.max() > 9 else 2 * points)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda inputs, outputs: nn.Linear(inputs, 5), r"to \(7, 5\)"),
        (lambda inputs, outputs: nn.Linear(9, outputs), "failed on points of 2 inputs"),
        (lambda inputs, outputs: nn.Identity(), "no parameters"),
        (lambda inputs, outputs: 3, "returned int"),
        (lambda width: None, "calling .* with inputs, outputs failed"),
        (lambda inputs, outputs: Centred(inputs, outputs), "depends on the other points"),
        (lambda inputs, outputs: Branching(inputs, outputs), "torch.func cannot"),
        ("no_such_module.Net", "cannot import"),
    ],
)
def test_a_network_that_cannot_serve_says_why(make, cause):
    with pytest.raises(InputError, match=cause):
        built(make)
