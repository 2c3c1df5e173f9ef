"""Recurrent layers: unrolled if the sequence length is static, and otherwise a loop."""

from collections.abc import Callable, Sequence
from functools import partial

from corelane.ir import builder as b
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.common import static
from corelane_torch.lowerings.matmul import linear
from corelane_torch.lowerings.registry import aten, lowers

Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]
"""From the projections of the input and of the hidden state, and the states, to the next states."""


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = static(x.shape[-1], "the width of a recurrent layer") // count
    return [x[..., i * width : (i + 1) * width] for i in range(count)]


def _lstm(given: Tensor, recurrent: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, emit = _gates(given + recurrent, 4)
    memory = b.sigmoid(keep) * states[1] + b.sigmoid(admit) * b.tanh(candidate)
    return [b.sigmoid(emit) * b.tanh(memory), memory]


def _gru(given: Tensor, recurrent: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    x, h = _gates(given, 3), _gates(recurrent, 3)
    candidate = b.tanh(x[2] + h[2] * b.sigmoid(x[0] + h[0]))
    return [(states[0] - candidate) * b.sigmoid(x[1] + h[1]) + candidate]


def _one_direction(
    cell: Cell, x: Tensor, states: list[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> list[Tensor]:
    """The outputs for `x`, of shape (time, batch, width), followed by the last states."""
    biases = weights[2:4] if has_biases else (None, None)
    given, length = linear(x, weights[0], biases[0]), b.size(x, 0)

    def advance(now: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, *others = cell(now, linear(states[0], weights[1], biases[1]), states)
        # An LSTM with `proj_size` has one more weight.
        return [linear(hidden, weights[-1], None) if len(weights) % 2 else hidden, *others]

    def step(index: Tensor, outputs: Tensor, *states: Tensor) -> list[Tensor]:
        advanced = advance(b.take(given, index, 0), states)
        return [b.scatter(outputs, [index], advanced[0]), *advanced]

    if isinstance(length, Tensor):
        outputs = b.full([length, *b.sizes(states[0])], 0, x.dtype)
        return b.for_each(length, step, [outputs, *states])
    history = []
    for index in range(length):
        states = advance(given[index], states)
        history.append(states[0])
    return [b.stack(history), *states]


def _layers(
    cell: Cell,
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    b.require(not (dropout and train and layers > 1), "it uses dropout: call model.eval()")
    initial = [initial] if isinstance(initial, Tensor) else initial
    directions = [[], [0]] if bidirectional else [[]]
    count = len(weights) // (layers * len(directions))
    x = b.swapaxes(x, 0, int(batch_first))
    finals: list[list[Tensor]] = []
    for _ in range(layers):
        outputs = []
        for flipped in directions:
            index = len(finals)
            states, own = [y[index] for y in initial], weights[index * count : (index + 1) * count]
            output, *last = _one_direction(cell, b.flip(x, flipped), states, own, has_biases)
            outputs.append(b.flip(output, flipped))
            finals.append(last)
        x = b.concatenate(outputs, -1)
    return [b.swapaxes(x, 0, int(batch_first)), *map(b.stack, zip(*finals, strict=True))]


lowers(aten.lstm.input)(partial(_layers, _lstm))
lowers(aten.gru.input)(partial(_layers, _gru))
lowers(aten.rnn_tanh.input)(partial(_layers, lambda x, h, _: [b.tanh(x + h)]))
lowers(aten.rnn_relu.input)(partial(_layers, lambda x, h, _: [b.relu(x + h)]))
