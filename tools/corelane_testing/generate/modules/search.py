"""The order in which examples are tried: a fixed sweep of edge cases, then random combinations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st

from corelane_testing.generate.modules.inputs import InputBuilder, Recipe
from corelane_testing.generate.modules.judge import Judge
from corelane_testing.generate.modules.tensors import Example
from corelane_testing.generate.modules.variants import Variant, symbol_groups
from corelane_testing.generate.values import EXAMPLE, NOISE, SIMILAR, Fill, all_fills, mild_fills
from corelane_torch.export.resizing import Extent

T = TypeVar("T")

_SIZES = 1, 0, 2, 3, 5, 8, 17, 33, 64, 65, 129, 257, 1025, 4099
"""Empty, single, odd, whole tiles, and one past the usual tiles and vector widths."""

_ODD = 7
_STATIC_SIZES = 1, _ODD, 130, 0
"""The few sizes that get a conversion of their own. The odd one goes to all the axes at once."""

_SHAPE_FILLS = SIMILAR, NOISE, Fill("one-sided noise times {}", -1), Fill("all {}", 1)
_SEQUENCE_LENGTHS = 2, 3, 5, 9, 20
_BATCH = 50


@dataclass
class Search:
    """The examples of one variant."""

    variant: Variant
    builder: InputBuilder
    seed: int

    def values(self) -> Iterator[Example]:
        """Every fill: in all the tensors at once, and then in one tensor at a time."""
        for name, call in self.variant.examples.items():
            by_tensor = [all_fills(dtype) for dtype in self.builder.dtypes(call)]
            choices = []
            for fill in dict.fromkeys(fill for fills in by_tensor for fill in fills):
                choices.append([fill if fill in fills else EXAMPLE for fills in by_tensor])
            for position, fills in enumerate(by_tensor):
                others = [EXAMPLE] * len(by_tensor)
                choices += [[*others[:position], x, *others[position + 1 :]] for x in fills]
            for number, choice in enumerate(dict.fromkeys(map(tuple, choices))):
                yield self._example([Recipe(name, choice, seed=self.seed + number)])

    def ordinary_values(self) -> Iterator[Example]:
        """A few plain fills, for a variant that differs only in shape or layout."""
        for name in self.variant.examples:
            yield from (self._example([recipe]) for recipe in self._plain(name, {}))

    def sizes(self) -> Iterator[Example]:
        """Each size of each dynamic axis, on one conversion."""
        for name in self.variant.examples if self._has_dynamic_conversion() else ():
            extents = self._extents(name)
            for group in symbol_groups(extents):
                for size in self._sizes_of(name, group):
                    recipes = self._plain(name, dict.fromkeys(group, size))
                    yield from (self._example([recipe], is_dynamic=True) for recipe in recipes)

    def static_sizes(self) -> Iterator[Example]:
        """A few other shapes, each converted anew: a lowering may treat static sizes apart."""
        for size in () if self.variant.has_declared_sizes else _STATIC_SIZES:
            if not size and self.builder.given.needs_checked_inputs:
                continue  # Exporting calls the model, before the judge can check the input.
            for name in self.variant.examples:
                extents = self._extents(name)
                groups = [group for group in symbol_groups(extents) if _is_whole(group, extents)]
                for group in groups if size != _ODD else [list(extents)] * bool(extents):
                    if self.variant.is_affordable(name, sizes := dict.fromkeys(group, size)):
                        yield from (self._example([x]) for x in self._plain(name, sizes))

    def sequences(self) -> Iterator[Example]:
        """For a model with state: runs of calls to each entry point, and to all of them in turn."""
        names = list(self.variant.examples)
        orders = dict.fromkeys([tuple(names), tuple(reversed(names)), *((x,) for x in names)])
        for length in _SEQUENCE_LENGTHS if self._has_state() else ():
            for order in orders:
                for fill in (SIMILAR, NOISE, EXAMPLE):
                    steps = enumerate(order[i % len(order)] for i in range(length))
                    yield self._example([self._filled(x, fill, {}, number) for number, x in steps])

    def combinations(self) -> Iterator[Example]:
        """Endless random combinations of sizes, fills and calls, which Hypothesis draws."""
        is_dynamic = self._has_dynamic_conversion()

        def sequences(*, is_mild: bool, max_size: int) -> st.SearchStrategy[list[Recipe]]:
            each = (self._recipes(x, is_mild, is_dynamic) for x in self.variant.examples)
            return st.lists(st.one_of(*each), min_size=1, max_size=max_size)

        strategy = sequences(is_mild=False, max_size=3 if self._has_state() else 1)
        if self._has_state():
            strategy |= sequences(is_mild=True, max_size=max(_SEQUENCE_LENGTHS))
        for batch in count():
            for recipes in draw(strategy, _BATCH, seed=hash((self.seed, batch))):
                yield self._example(recipes, is_dynamic=is_dynamic)

    def _recipes(self, name: str, is_mild: bool, is_dynamic: bool) -> st.SearchStrategy[Recipe]:
        fills = []
        for dtype in self.builder.dtypes(self.variant.examples[name]):
            mild = st.sampled_from((EXAMPLE, *mild_fills(dtype)))
            fills.append(mild if is_mild else mild | st.sampled_from(all_fills(dtype)))
        extents = self._extents(name) if is_dynamic else {}
        choices = {
            tuple(group): st.sampled_from([extents[group[0]].example, *self._sizes_of(name, group)])
            for group in symbol_groups(extents)
            if _is_whole(group, extents) or self.variant.has_declared_sizes
        }

        def affordable(chosen: Mapping[tuple[str, ...], int]) -> dict[str, int]:
            sizes: dict[str, int] = {}
            for group, size in chosen.items():
                if self.variant.is_affordable(name, more := sizes | dict.fromkeys(group, size)):
                    sizes = more
            return sizes

        sizes = st.fixed_dictionaries(choices).map(affordable)
        return st.builds(Recipe, st.just(name), st.tuples(*fills), sizes, st.integers(0, 2**16))

    def _sizes_of(self, name: str, group: Sequence[str]) -> list[int]:
        """The edge sizes that are in the range of every symbol of the group."""
        extents = [self._extents(name)[symbol] for symbol in group]
        low, example = max(x.min for x in extents), extents[0].example
        high = min((x.max for x in extents if x.max is not None), default=None)
        ends = [low, example + 1, 2 * example, *([] if high is None else [high - 1, high])]
        sizes = (
            n for n in dict.fromkeys([*_SIZES, *ends]) if low <= n <= (n if high is None else high)
        )
        return [n for n in sizes if self.variant.is_affordable(name, dict.fromkeys(group, n))]

    def _plain(self, name: str, sizes: Mapping[str, int]) -> list[Recipe]:
        return [self._filled(name, fill, sizes, 0) for fill in _SHAPE_FILLS]

    def _filled(self, name: str, fill: Fill, sizes: Mapping[str, int], number: int) -> Recipe:
        """`fill` in the tensors. Next to floats, integers are likely indices, and stay in range."""
        dtypes = self.builder.dtypes(self.variant.examples[name])
        has_floats = any(x.kind not in "iub" for x in dtypes) and fill != EXAMPLE
        fills = [SIMILAR if has_floats and x.kind in "iub" else fill for x in dtypes]
        return Recipe(name, fills, sizes, self.seed + number)

    def _example(self, recipes: Iterable[Recipe], *, is_dynamic: bool = False) -> Example:
        calls = [self.builder.build(self.variant, recipe) for recipe in recipes]
        return Example(calls, is_dynamic or self.variant.has_declared_sizes)

    def _extents(self, name: str) -> Mapping[str, Extent]:
        return self.variant.extents(self.variant.examples[name])

    def _has_state(self) -> bool:
        return any(f.state_names for f in self.builder.given.program.functions.values())

    def _has_dynamic_conversion(self) -> bool:
        return isinstance(self.variant.judge(Example([], is_dynamic=True)), Judge)


def _is_whole(group: Sequence[str], extents: Mapping[str, Extent]) -> bool:
    return len(group) == sum(x.example == extents[group[0]].example for x in extents.values())


def draw(strategy: st.SearchStrategy[T], number: int, *, seed: int) -> list[T]:
    """Up to `number` values of a strategy."""
    drawn: list[T] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=number,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def keep(value: Any) -> None:
        drawn.append(value)

    keep()
    return drawn
