"""Any torch.nn.Module as a function of flat weights, differentiated by torch.func."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from ucde.errors import InputError
from ucde.neural.models.jets import Streams, jet_of
from ucde.neural.models.network import Block, Flip, Layer, Network, Tape
from ucde.posterior import State
from ucde.settings.targets import Target

PROBES = 7  # points at which a module is tried; few layers are this wide, so a transposed result shows
SECONDS_PER_LAYER = 2.5e-5  # of a plain pass. Each order of derivative multiplies it by GROWTH
GROWTH = 3
VALUES_PER_PASS = 2**22  # of the rows' gradients


def probe_points(inputs: int) -> Tensor:
    return torch.sin(torch.arange(1.0, 1 + PROBES * inputs, dtype=torch.float64) ** 2).view(PROBES, inputs)


def constants_of(module: nn.Module) -> dict[str, Tensor]:
    """Tensors that are not trained: buffers, frozen parameters and plain attributes."""
    frozen = {name: value for name, value in module.named_parameters() if not value.requires_grad}
    attributes = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Tensor)
    }
    return {name: value.detach() for name, value in (frozen | attributes | dict(module.named_buffers())).items()}


@contextmanager
def _hooked(hooks: dict[nn.Module, Callable]) -> Iterator[None]:
    with ExitStack() as stack:
        for layer, hook in hooks.items():
            stack.enter_context(layer.register_forward_hook(hook))
        yield


class ModuleNetwork(Network):
    """The module itself is never changed. A tape holds the inputs, the weights as leaves, and the result."""

    is_smooth = False

    def __init__(self, module: nn.Module, source: Target, inputs: int, outputs: int, device: torch.device) -> None:
        self.module, self.source, self.inputs, self.outputs = module, source, inputs, outputs
        self.constants = {
            name: value.to(device, torch.float64 if value.is_floating_point() else value.dtype)
            for name, value in constants_of(module).items()
        }
        self.parameters = {name: value for name, value in module.named_parameters() if value.requires_grad}
        if not self.parameters:
            raise InputError(f"network: {source.name} has no parameters to train")
        self.probes = probe_points(inputs).to(device)
        self.linear, self.has_linear_output = self._linear_layers()
        in_linear = {f"{path}.{name}".lstrip(".") for path in self.linear for name in ("weight", "bias")}
        self.others = [name for name in self.parameters if name not in in_linear]
        self.blocks = [Block(self.parameters[name].numel(), 1, 0, is_linear=False) for name in self.others]
        for layer in self.linear.values():
            self.blocks.append(Block(layer.weight.shape[1], layer.weight.shape[0], int(layer.bias is not None)))

    def _linear_layers(self) -> tuple[dict[str, nn.Linear], bool]:
        """The trained layers that a pass calls, in that order, and whether the last one's output is the result."""
        owners = Counter(id(value) for _, value in self.module.named_parameters(remove_duplicate=False))
        paths = {
            layer: path
            for path, layer in self.module.named_modules()
            if type(layer) is nn.Linear
            and "weight" in dict(layer.named_parameters())
            and all(value.requires_grad and owners[id(value)] == 1 for value in layer.parameters())
        }
        calls: list[tuple[nn.Linear, Tensor]] = []
        # Weights of zero would hide an activation after the last layer.
        moved = {name: value.detach().to(self.probes) + 0.1 for name, value in self.parameters.items()}
        with _hooked(dict.fromkeys(paths, lambda layer, _, output: calls.append((layer, output.clone())))):
            result = self._run(moved, self.probes)
        self._check_pointwise(result, moved)
        if not calls:
            return {}, False
        (last, output), called = calls[-1], [layer for layer, _ in calls]
        return {paths[layer]: layer for layer in called}, called.count(last) == 1 and torch.equal(output, result)

    def _check_pointwise(self, result: Tensor, parameters: dict[str, Tensor]) -> None:
        if not isinstance(result, Tensor) or result.shape != (PROBES, self.outputs):
            found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(
                f"network: {self.source.name} must take (points, inputs) to (points, outputs), "
                f"but it took {tuple(self.probes.shape)} to {found} and not to {(PROBES, self.outputs)}"
            )
        if not torch.allclose(self._run(parameters, self.probes[1:]), result[1:], 1e-9, 1e-12, equal_nan=True):
            raise InputError(
                f"network: the output of {self.source.name} at a point is random, or depends on the other points, "
                "so it is no function to differentiate"
            )

    def _run(self, parameters: dict[str, Tensor], points: Tensor) -> Tensor:
        return torch.func.functional_call(self.module, parameters | self.constants, (points.clone(),))

    def own_weights(self) -> Tensor:
        """Those that the module was made with."""
        parts: list[Tensor] = [self.parameters[name] for name in self.others]
        for layer in self.linear.values():
            parts += [layer.weight.T] if layer.bias is None else [layer.weight.T, layer.bias]
        return torch.cat([part.detach().flatten() for part in parts]).to(self.probes)

    def _named(self, layers: list[Layer]) -> dict[str, Tensor]:
        named = {name: column.reshape(self.parameters[name].shape) for name, (column, _) in zip(self.others, layers)}
        for path, (matrix, bias) in zip(self.linear, layers[len(self.others) :]):
            named[f"{path}.weight".lstrip(".")] = matrix.T
            if len(bias):
                named[f"{path}.bias".lstrip(".")] = bias[0]
        return named

    def _jet(self, streams: Streams, inputs: Tensor, layers: list[Layer]) -> Tensor:
        return jet_of(partial(self._run, self._named(layers)), inputs, streams)

    def _flipped_jet(
        self, streams: Streams, inputs: Tensor, layers: list[Layer], changes: list[Layer], signs: list[Layer]
    ) -> Tensor:
        def flip(change: Layer, sign: Layer, _: nn.Module, given: tuple[Tensor], output: Tensor) -> Tensor:
            before, after = (part.view(-1, *[1] * (output.dim() - 2), part.shape[-1]) for part in sign)
            return output + ((given[0] * before) @ change[0] + change[1].sum(dim=0)) * after

        first = len(self.others)
        moved = [(column + change, bias) for (column, bias), (change, _) in zip(layers[:first], changes)]
        hooks = zip(self.linear.values(), changes[first:], signs[first:])
        with _hooked({layer: partial(flip, change, sign) for layer, change, sign in hooks}):
            return self._jet(streams, inputs, moved + layers[first:])

    def _feature_jet(self, streams: Streams, inputs: Tensor, layers: list[Layer]) -> Tensor:
        entering: list[Tensor] = []

        def features(points: Tensor) -> Tensor:
            self._run(self._named(layers), points)
            return entering.pop()

        with _hooked({[*self.linear.values()][-1]: lambda _, given, __: entering.append(given[0])}):
            return jet_of(features, inputs, streams)

    @staticmethod
    def _batched(function: Callable[..., Tensor], streams: Streams, inputs: Tensor, *parts: list[Layer]) -> Tensor:
        function = partial(function, streams)
        batch = parts[0][0][0].shape[:-2]
        if batch == (1,):  # vmap would double the cost of a small pass
            alone = ([(matrix[0], bias[0]) for matrix, bias in part] for part in parts)
            return function(inputs.reshape(inputs.shape[-3:]), *alone)[None]
        for _ in batch:
            function = torch.func.vmap(function, (0 if inputs.dim() > 3 else None, *[0] * len(parts)))
        return function(inputs, *parts)

    def features(self, layers: list[Layer], inputs: Tensor, streams: Streams) -> Tensor:
        return self._batched(self._feature_jet, streams, inputs, layers)

    def forward(
        self, layers: list[Layer], inputs: Tensor, streams: Streams, tape: Tape | None = None, flip: Flip | None = None
    ) -> Tensor:
        function = self._flipped_jet if flip else self._jet
        parts, signs = ([layers, flip.changes], [flip.signs]) if flip else ([layers], [])
        if tape is None:
            return self._batched(function, streams, inputs, *parts, *signs)
        leaves = [[(m.detach().requires_grad_(), b.detach().requires_grad_()) for m, b in part] for part in parts]
        with torch.enable_grad():
            result = self._batched(function, streams, inputs, *leaves, *signs)
        tape += [inputs, leaves, result]
        return result.detach()

    def add_jacobian(self, layers: list[Layer], tape: Tape, streams: Streams, seeds: Tensor, rows: Tensor) -> None:
        def at_point(inputs: Tensor, seeds: Tensor) -> list[Layer]:
            pullback = torch.func.vjp(partial(self._jet, streams, inputs[:, None]), layers)[1]
            return torch.func.vmap(pullback)(seeds[:, :, None])[0]

        together = VALUES_PER_PASS // rows[:, 0].numel() + 1
        for inputs, some, into in zip(tape[0].split(together, 1), seeds.split(together, 2), rows.split(together, 1)):
            _add(self.layers(into), torch.func.vmap(at_point, (1, 2), 1)(inputs, some))

    def add_gradient(
        self,
        layers: list[Layer],
        tape: Tape,
        streams: Streams,
        seeds: Tensor,
        by_layers: list[Layer],
        flip: Flip | None = None,
    ) -> None:
        _, leaves, result = tape
        flat = [leaf for part in leaves for layer in part for leaf in layer]
        gradients = torch.autograd.grad(result, flat, seeds, retain_graph=True, materialize_grads=True)
        _add(by_layers + (flip.by_changes if flip else []), list(zip(gradients[::2], gradients[1::2])))

    def overhead(self, streams: Streams) -> float:
        passes = sum(GROWTH ** sum(alpha) for alpha in streams.orders)
        return SECONDS_PER_LAYER * len(self.blocks) * passes

    def probed(self, weights: Tensor) -> Tensor:
        return self._run(self._named(self.layers(weights)), self.probes)

    def state(self, weights: Tensor) -> State:
        return {
            "module": self.source.state(),
            "sizes": [self.inputs, self.outputs],
            "constants": {name: value.cpu().numpy() for name, value in self.constants.items()},
            "probed": self.probed(weights).cpu().numpy(),
        }


def _add(totals: list[Layer], parts: list[Layer]) -> None:
    for (matrix, bias), (more_matrix, more_bias) in zip(totals, parts):
        matrix.add_(more_matrix)
        bias.add_(more_bias)
