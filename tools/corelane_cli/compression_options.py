"""Check and apply the compression options of `convert` and `compress`, and print the result."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from corelane import AIProgram, compression
from corelane.compression import Accuracy, CompressionError, Recipe, WeightReport
from corelane.compression.compressor import digest_of
from corelane.compression.rules import choose
from corelane.errors import InputError
from corelane.summary import format_size
from corelane_cli.display import print_table
from corelane_cli.function_arguments import choose_function, read_arrays

_MAX_ROWS = 5


@dataclass
class Compression:
    """The compression options of a command line."""

    precision: str | None
    keep: list[str] | None
    scheme: str | None
    rules: list[str] | None
    min_size: int | None
    block_size: int | None
    recipe: Path | None
    inputs: Path | None
    state: Path | None
    function: str | None

    def __post_init__(self) -> None:
        """Check the options now, since conversion is slow."""
        if self.recipe and (self.precision or self.scheme or self.rules):
            raise InputError("--recipe makes the choices of --precision, --quantize and --rule")
        self._recipe = Recipe.load(self.recipe) if self.recipe else None
        self._by_pattern: dict[str, str | None] = {}
        for rule in self.rules or ():
            pattern, equals, scheme = rule.rpartition("=")
            if not equals:
                raise InputError(f"a rule is PATTERN=SCHEME, such as lm_head=int8; got {rule!r}")
            self._by_pattern.pop(pattern, None)
            self._by_pattern[pattern] = None if scheme == "none" else scheme
        for kind, choices, names in (
            ("precision", compression.PRECISIONS, [self.precision]),
            ("scheme", compression.SCHEMES, [self.scheme, *self._by_pattern.values()]),
        ):
            for name in set(names) - {None}:
                choose(dict.fromkeys(choices), name, kind)
        schemes = {self.scheme, *self._by_pattern.values()} - {None}
        for option, given, other, needed in (
            ("--min-size", self.min_size is not None, "--quantize or --rule", schemes),
            ("--block-size", self.block_size is not None, "the scheme int4", "int4" in schemes),
            ("--keep", self.keep, "--precision", self.precision),
            ("--inputs", self.inputs, "--precision or --quantize", self.label),
            ("--state", self.state, "--inputs", self.inputs),
            ("--function", self.function, "--inputs", self.inputs),
        ):
            if given and not needed:
                raise InputError(f"{option} needs {other}")

    @property
    def label(self) -> str:
        """A suffix for the output's name, such as "fp16-int8". Empty if there is nothing to do."""
        if self.recipe:
            return "recipe"
        return "-".join(filter(None, [self.precision, "mixed" if self.rules else self.scheme]))

    def apply(self, program: AIProgram, begin: Callable[[str], None]) -> Callable[[], None]:
        """Compress the program in place. Returns a function that prints the sizes and errors."""
        if not self.label:
            return lambda: None
        original, weights, accuracy = AIProgram(program.module.clone()), None, None
        if self.inputs:
            name = choose_function(program, self.function)
            inputs, state = read_arrays(program, name, self.inputs, self.state)
        begin("Compressing")
        if self._recipe:
            compression.apply_recipe(program, self._recipe)
        if self.precision:
            compression.set_precision(program, self.precision, keep=self.keep or ())
        if self.scheme or self.rules:
            given = {"min_size": self.min_size, "block_size": self.block_size}
            sizes = {name: size for name, size in given.items() if size is not None}
            weights = compression.quantize(program, self.scheme, rules=self._by_pattern, **sizes)
        if self.inputs:
            begin("Measuring")
            accuracy = compression.measure_accuracy(
                original, program, inputs, state=state, function=name
            )
            if self._recipe:  # Scaled and rotated values cannot be compared layer by layer.
                accuracy = Accuracy(accuracy.psnr, {})
            _require_positive_psnr(accuracy)
        before, after = (p.module.resources.nbytes for p in (original, program))
        digest = self._recipe and self._recipe.digest
        is_same = digest_of(program.module) == digest if digest else None
        return lambda: _report(before, after, weights, accuracy, is_same)


def _require_positive_psnr(accuracy: Accuracy) -> None:
    for output, decibels in accuracy.psnr.items():
        if not decibels > 0:
            worst = "".join(f"; {layer} adds most" for layer in islice(accuracy.layers, 1))
            raise CompressionError(
                f"the output {output!r} is ruined, with a PSNR of {decibels:.1f} dB, so nothing "
                f"was written{worst}. Leave layers out with --keep or --rule"
            )


def _report(
    before: int,
    after: int,
    weights: list[WeightReport] | None,
    accuracy: Accuracy | None,
    is_same: bool | None,
) -> None:
    ratio = f" ({after / before:.3f}x)" if before else ""
    print(f"weights: {format_size(before)} before, {format_size(after)} after{ratio}")
    if is_same:
        print("  the result has the recipe's digest")
    elif is_same is not None:
        print("  the result does not have the recipe's digest: the recipe or the model has changed")
    if weights == []:
        print("  no product, embedding or convolution has float weights to compress")
    for (scheme, reason), count in Counter((w.scheme, w.reason) for w in weights or ()).items():
        print(f"  {count} as {scheme}" if scheme else f"  {count} left alone: {reason}")
    if accuracy:
        print("\nagainst the original, on the interpreter:")
        print_table(["output", "PSNR"], [(k, f"{db:.1f} dB") for k, db in accuracy.psnr.items()])
        _print_worst(["layer", "error that it adds"], accuracy.layers)
    elif weights:
        by_error = sorted(weights, key=lambda weight: -weight.error)
        _print_worst(["weight", "error"], {weight.name: weight.error for weight in by_error})


def _print_worst(headings: list[str], errors: dict[str, float]) -> None:
    if rows := [
        (name, f"{error:.2%}") for name, error in islice(errors.items(), _MAX_ROWS) if error
    ]:
        print()
        print_table(headings, rows)
        print()
