"""A custom Metal kernel through `mx.fast.metal_kernel`. This has not been run on Metal yet."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from corelane.ir import ops
from corelane.ir.header import Composite
from corelane.ir.types import spec_of
from corelane.units.buffer import mlx_dtype, to_device

_VECTOR_ATTRIBUTES = (
    "thread_position_in",
    "threadgroup_position_in",
    "threads_per_",
    "threadgroups_per_",
)
_COMPONENTS = {"2": ".xy", "3": ""}


def bind_metal_kernel(op: ops.MetalKernel, reference: Composite) -> Callable[..., list[mx.array]]:
    attrs, count = reference.attrs, op.argument_count
    kernel: Any = mx.fast.metal_kernel(
        name=op.kernel_name,
        input_names=list(reference.input_names[:count]),
        output_names=list(reference.output_names),
        source="".join(_declare(*parameter) for parameter in attrs["parameters"]) + attrs["body"],
        header=attrs["helpers"],
    )
    result_dtypes = [mlx_dtype(spec_of(result).dtype) for result in op.results]

    def launch(*operands: Any) -> list[mx.array]:
        grid, group, *shapes = (tuple(sizes.tolist()) for sizes in operands[count:])
        return list(
            kernel(
                inputs=[to_device(x) for x in operands[:count]],
                grid=grid,
                threadgroup=group,
                output_shapes=shapes,
                output_dtypes=result_dtypes,
            )
        )

    return launch


def _declare(name: str, type_: str, attribute: str) -> str:
    """MLX passes each attribute under its own name, and positions as three components."""
    is_vector = attribute.startswith(_VECTOR_ATTRIBUTES) and not attribute.endswith("simdgroup")
    value = attribute + (_COMPONENTS.get(type_[-1], ".x") if is_vector else "")
    return "" if name == attribute else f"{type_} {name} = {type_}({value});\n"
