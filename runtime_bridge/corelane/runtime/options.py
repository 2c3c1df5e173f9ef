"""Which compute unit a model is compiled for, and how."""

from __future__ import annotations

from dataclasses import dataclass, replace

from corelane.errors import InputError


@dataclass(frozen=True)
class ComputeUnitKind:
    """A compute unit, by the name that `--unit` and `--compute-unit-kind` take."""

    name: str
    """Such as "cpu", or the name of a unit that another package adds."""

    @classmethod
    def interpreter(cls) -> ComputeUnitKind:
        """NumPy, op by op: the reference."""
        return cls("interpreter")

    @classmethod
    def cpu(cls) -> ComputeUnitKind:
        """Generated native code for large functions, and otherwise ONNX Runtime."""
        return cls("cpu")

    @classmethod
    def gpu(cls) -> ComputeUnitKind:
        """MLX: on Metal or CUDA if there is one, and otherwise on the CPU as a stand-in."""
        return cls("gpu")

    @classmethod
    def neural_engine(cls) -> ComputeUnitKind:
        """Apple's Neural Engine on a Mac with Core AI, and elsewhere an fp16 emulation."""
        return cls("neural_engine")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, kw_only=True)
class SpecializationOptions:
    """Which unit to compile for, and how. Without options, a model runs on the interpreter."""

    preferred_compute_unit_kind: ComputeUnitKind
    """The unit that runs the model."""

    threads: int | None = None
    """See `with_threads`."""

    allow_fallback: bool = True
    """See `with_fallback`."""

    require_hardware: bool = False
    """See `with_hardware`."""

    allow_activation_rounding: bool = False
    """See `with_activation_rounding`."""

    allow_metal_source: bool = False
    """See `with_metal_source`."""

    sanitize_metal: bool = True
    """See `with_metal_source`."""

    @classmethod
    def cpu_only(cls) -> SpecializationOptions:
        """Options for the `cpu` unit."""
        return cls(preferred_compute_unit_kind=ComputeUnitKind.cpu())

    @classmethod
    def default(cls) -> SpecializationOptions:
        """Options for the unit that was measured to be fastest, which is `cpu`."""
        return cls.cpu_only()

    @classmethod
    def from_preferred_compute_unit_kind(
        cls, compute_unit_kind: ComputeUnitKind | str
    ) -> SpecializationOptions:
        """Options for a unit, given as a `ComputeUnitKind` or by name."""
        return cls(preferred_compute_unit_kind=ComputeUnitKind(str(compute_unit_kind)))

    def with_threads(self, count: int) -> SpecializationOptions:
        """Limit the threads of one call on `cpu`, which otherwise uses one per core."""
        if count < 1:
            raise InputError(f"the number of threads must be at least 1, not {count}")
        return replace(self, threads=count)

    def with_fallback(self, *, allowed: bool) -> SpecializationOptions:
        """Say whether ops that the unit lacks may run elsewhere, or loading must fail."""
        return replace(self, allow_fallback=allowed)

    def with_hardware(self, *, required: bool) -> SpecializationOptions:
        """Say whether loading must fail where the unit is only a stand-in or an emulation."""
        return replace(self, require_hardware=required)

    def with_activation_rounding(self, *, allowed: bool) -> SpecializationOptions:
        """Let kernels on int8 and int4 weights round activations to int8, which is faster.

        It is off by default: one large activation erases its neighbours, and a NaN may be lost.
        """
        return replace(self, allow_activation_rounding=allowed)

    def with_metal_source(self, *, allowed: bool, sanitize: bool = True) -> SpecializationOptions:
        """Let the source of the asset's Metal kernels be compiled and run. It is code: trust it.

        Otherwise their references run, and a kernel that has none cannot be loaded. Without Metal
        the source is emulated on the CPU, where `sanitize` checks each access to memory.
        """
        return replace(self, allow_metal_source=allowed, sanitize_metal=sanitize)
