"""Results that depend on the algorithm of a factorisation, a transform or a recurrence."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from corelane_testing.generate.modules.unspecified.table import (
    FLOAT32,
    aten,
    exceeds,
    is_not_finite,
    prims,
    unspecified,
)

_FACTORISATIONS = (
    *(aten._linalg_det, aten._linalg_slogdet, aten._linalg_eigh, aten._linalg_svd),
    *(aten._linalg_solve_ex, aten.linalg_inv_ex, aten.linalg_pinv, aten.linalg_matrix_exp),
    *(aten.linalg_solve_triangular, aten.triangular_solve),
    *(aten.linalg_cholesky_ex, aten.cholesky, aten.cholesky_solve, aten.cholesky_inverse),
    *(aten.linalg_lu, aten.linalg_lu_factor_ex, aten.linalg_lu_solve),
    *(aten.linalg_qr, aten.geqrf, aten.ormqr, aten.linalg_householder_product),
)
_FOURIER = aten._fft_c2c, aten._fft_c2r, aten._fft_r2c, prims.fft_c2c, prims.fft_c2r, prims.fft_r2c
_POLYNOMIALS = [f"aten.special_{name}" for name in torch.special.__all__ if "_polynomial_" in name]

NORMWISE = aten._linalg_svd, aten._linalg_eigh, *_FOURIER
"""Ops whose results are accurate only relative to their largest element."""

_HEADROOM = 2**8
"""How much larger than a result the steps towards it may be."""

unspecified("how NaN and infinity spread depends on the algorithm", *_FACTORISATIONS, *_FOURIER)(
    is_not_finite
)


@unspecified("PyTorch returns uninitialised memory for a polynomial of NaN", *_POLYNOMIALS)
def _starts_from_nan(x: Any, *_: Any, **__: Any) -> bool:
    return bool(torch.as_tensor(x).isnan().any())


@unspecified("a step towards a huge result may overflow", *_FACTORISATIONS, *_POLYNOMIALS)
def _nearly_overflows(*args: Any, op: OpOverload, coarsest: torch.dtype, **kwargs: Any) -> bool:
    return any(exceeds(y * _HEADROOM, torch.float32) for y in tree_leaves(op(*args, **kwargs)))


@unspecified("rounding decides whether a singular matrix is positive", aten.linalg_cholesky_ex)
def _is_nearly_singular(x: torch.Tensor, *, upper: bool = False, **_: Any) -> bool:
    sizes = torch.linalg.eigvalsh(x, "U" if upper else "L").abs()
    return bool(x.numel() and (sizes.amin(-1) <= sizes.sum(-1) * FLOAT32.eps).any())


@unspecified("a vector that starts with 0 has two reflections", aten.linalg_qr, aten.geqrf)
def _reflects_from_zero(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    table, factors = torch.geqrf(x)
    heads = table.diagonal(0, -2, -1) * (1 - factors)
    lengths = torch.linalg.vector_norm(x, dim=-2)[..., : heads.shape[-1]]
    return bool((heads.abs() <= lengths * FLOAT32.eps).any())


_VECTORS = "the vectors of equal values, and singular vectors of 0, are not unique"


@unspecified(_VECTORS, aten._linalg_svd)
def _has_open_vectors(x: torch.Tensor, full: bool = False, wanted: bool = True, **_: Any) -> bool:
    return wanted and _has_close_values(torch.constant_pad_nd(torch.linalg.svdvals(x), [0, 1]))


@unspecified(_VECTORS, aten._linalg_eigh)
def _has_open_eigenvectors(x: Any, triangle: str = "L", wanted: bool = True, **_: Any) -> bool:
    return wanted and _has_close_values(torch.linalg.eigvalsh(x, triangle))


def _has_close_values(ordered: torch.Tensor) -> bool:
    limit = ordered.abs().sum(-1, keepdim=True) * FLOAT32.eps
    return bool((ordered.diff().abs() <= limit).any())
