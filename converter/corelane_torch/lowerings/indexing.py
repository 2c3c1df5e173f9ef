"""Reading by slice, index and mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.builder.indexing import covered_by, element_slice
from corelane_torch.lowerings.common import as_vector, like, not_negative
from corelane_torch.lowerings.registry import aten, lowers


@lowers(aten.slice.Tensor)
def slice_(x: Tensor, dim: int, start: Size | None, end: Size | None, step: int) -> Tensor:
    return b.read_window(x, {dim: slice(start, end, step)})


@lowers(aten.narrow.default)
def narrow(x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    size = b.size(x, dim)
    start = b.as_index(start) if isinstance(start, Tensor) else start
    start += size * ((start < 0).astype(dtypes.int32) if isinstance(start, Tensor) else start < 0)
    b.require((start >= 0) & (start + length <= size), "narrow is out of range")
    return b.read_window(x, {dim: slice(start, start + length)})


def element_window(x: Tensor, dim: int, index: Size) -> dict[int, slice]:
    """The window of one element. Checks the index, because a slice would clamp it."""
    size, index = b.size(x, dim), b.as_index(index) if isinstance(index, Tensor) else index
    b.require((index < size) & (index >= -size), "an index is out of range")
    return {dim: element_slice(index)}


@lowers(aten.select.int)
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    return b.squeeze(b.read_window(x, element_window(x, dim, index)), dim)


@lowers(aten.index_select.default)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return like(b.take(as_vector(x), as_vector(not_negative(index)), dim), x)


@lowers(aten.take.default)
def take(x: Tensor, index: Tensor) -> Tensor:
    return b.take(b.flatten(x), index, 0)


@lowers(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool) -> Tensor:
    if index.spec.size == 0:
        return b.full_like(index, 0, x.dtype)
    x, indices = as_vector(x), as_vector(not_negative(index))
    return like(
        b.take_along_axis(b.read_window(x, covered_by(indices, x, dim)), indices, dim), index
    )


@lowers(aten.nonzero.default)
def nonzero(x: Tensor) -> Tensor:
    return b.argwhere(x != 0 if x.dtype in dtypes.COMPLEX else x)


@lowers(aten.nonzero_static.default)
def nonzero_static(x: Tensor, *, size: Size, fill_value: int) -> Tensor:
    found = nonzero(x)[:size]
    return b.concatenate(
        [found, b.full([size - b.size(found, 0), x.ndim], fill_value, found.dtype)]
    )


@lowers(aten.masked_select.default)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = map(b.flatten, b.broadcast_arrays(x, mask))
    return b.take(x, b.argwhere(mask)[:, 0], 0)


@dataclass(frozen=True)
class AdvancedIndex:
    """`x[indices]` with masks turned into coordinates."""

    axes: list[int]
    indices: list[Tensor]

    @staticmethod
    def of(indices: Sequence[Tensor | None]) -> "AdvancedIndex":
        by_axis: list[Tensor | None] = []
        for index in indices:
            if index is not None and index.dtype in (dtypes.bool_, dtypes.uint8):
                coordinates = b.argwhere(index)
                by_axis += [coordinates[:, axis] for axis in range(index.ndim)]
            else:
                by_axis.append(index)
        axes = [axis for axis, index in enumerate(by_axis) if index is not None]
        return AdvancedIndex(axes, [index for index in by_axis if index is not None])

    @property
    def rank(self) -> int:
        return max(index.ndim for index in self.indices)

    @property
    def position(self) -> int:
        """Where the indices' axes are in the result: in place if adjacent, and otherwise first."""
        are_adjacent = self.axes[-1] - self.axes[0] == len(self.axes) - 1
        return self.axes[0] if are_adjacent else 0


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    key = AdvancedIndex.of(indices)
    others = [axis for axis in range(x.ndim) if axis not in key.axes]
    taken = b.gather(b.transpose(x, key.axes + others), key.indices)
    axes = list(range(taken.ndim))
    new, kept = axes[: key.rank], axes[key.rank :]
    return b.transpose(taken, kept[: key.position] + new + kept[key.position :])


@lowers(aten._unsafe_masked_index.default, promote="fill")
def masked_index(x: Tensor, mask: Tensor, indices: Sequence[Tensor | None], fill: Tensor) -> Tensor:
    """Unlike its kernel, torch's decomposition takes a negative index for 0."""
    if x.spec.size == 0:  # Every element is `fill`, but the indices still need something to read.
        pairs = zip_longest(b.sizes(x), indices)
        x = b.broadcast_to(b.asarray(fill, x.dtype), [n if i is None else 1 for n, i in pairs])
    inside = [
        i if i is None else b.clip(b.as_index(i), -length, length - 1)
        for i, length in zip(indices, b.sizes(x), strict=False)
    ]
    return b.where(mask, index(x, inside), fill)


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, *, output_size: Size | None) -> Tensor:
    counts = b.as_index(repeats)
    b.require(counts > -1, "repeats cannot be negative")
    total = b.sum(counts)
    if output_size is not None:
        b.require(total == output_size, "output_size is not the sum of the repeats")
    return segment_ids(b.accumulate(counts, 0, "sum"), total)


def segment_ids(boundaries: Tensor, length: Size) -> Tensor:
    """For each position below `length`, how many of the boundaries are at or before it."""
    marks = b.full([length + 1], 0, dtypes.int32)
    marks = b.put_along_axis(marks, boundaries, b.full_like(boundaries, 1), 0, combine="add")
    return b.accumulate(marks, 0, "sum")[:-1]
