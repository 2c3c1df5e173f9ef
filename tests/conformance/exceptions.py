"""Every exception to "each sample gives PyTorch's answer", with its reason.

A refusal is a strict xfail: the op must be refused by name and line, and a wrong answer in any of
its samples still fails.
"""

import torch
from torch.utils._pytree import tree_map_only


class Exempt:
    """These ops, in every dtype or `only` in some, are expected to fail for this reason."""

    def __init__(self, reason, names, only=""):
        self.reason, self.names, self.dtypes = reason, set(names.split()), only.split()

    def covers(self, name, dtype):
        return name in self.names and (dtype in self.dtypes or not self.dtypes)


def ignoring_values(op):
    """For uninitialised memory, only the shape and dtype are defined."""
    return lambda *args, **kwargs: torch.zeros_like(op(*args, **kwargs))


def by_what_indices_point_at(position_of_dim):
    """Which of several equal elements is picked is not defined, so compare the element."""

    def wrap(op):
        def call(x, *args, **kwargs):
            values, indices = op(x, *args, **kwargs)
            if kwargs.get("stable"):
                return values, indices
            dim = kwargs.get("dim", args[position_of_dim] if len(args) > position_of_dim else -1)
            indices = indices if indices.ndim == x.ndim else indices.unsqueeze(dim)
            return values, x.gather(dim, indices)

        return call

    return wrap


def by_what_it_sorts(op):
    def call(x, *args, **kwargs):
        order = op(x, *args, **kwargs)
        dim = kwargs.get("dim", args[0] if args else -1)
        return order if kwargs.get("stable") else x.gather(dim, order)

    return call


def against_float32(op):
    """PyTorch rounds at every step of these in half precision, and corelane only at the end. So
    the reference is PyTorch's float32 result, rounded once. Nearest sampling is not among them:
    its roundings pick the pixel, so corelane makes the same ones.
    """
    halves = torch.float16, torch.bfloat16

    def call(*args, **kwargs):
        dtype = getattr(args[0], "dtype", None)
        mode = args[2] if len(args) > 2 and isinstance(args[2], int) else kwargs.get("mode")
        is_nearest = mode in (1, "nearest")
        if torch.compiler.is_exporting() or dtype not in halves or is_nearest:
            return op(*args, **kwargs)
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.float() if x.dtype == dtype else x, (args, kwargs)
        )
        results = op(*args, **kwargs)
        return tree_map_only(
            torch.Tensor, lambda x: x.to(dtype) if x.dtype == torch.float32 else x, results
        )

    return call


def by_what_it_factorises(op):
    """Singular vectors and eigenvectors are defined only up to a sign or a phase, and for equal
    values up to a rotation. So compare the values, the product, and that vectors are orthonormal.
    """

    def call(x, *args, **kwargs):
        results = op(x, *args, **kwargs)
        if len(results) == 2:
            values, left = results
            right = left.mH
        else:
            left, values, right = results
            right = right if op is torch.linalg.svd else right.mH
        count = values.shape[-1]
        product = left[..., :count] * values[..., None, :] @ right[..., :count, :]
        # Adding 1 keeps zeros, which hold only rounding errors, from setting the tolerance.
        return values, product, left.mH @ left + 1, right @ right.mH + 1

    return call


UNINITIALISED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
ROUNDED_AT_EVERY_STEP = """
    grid_sampler_2d grid_sampler_3d nn.functional.grid_sample nn.functional.soft_margin_loss
    matrix_exp native_layer_norm
"""

WRAPPERS = {
    **dict.fromkeys(UNINITIALISED.split(), ignoring_values),
    **dict.fromkeys(ROUNDED_AT_EVERY_STEP.split(), against_float32),
    **dict.fromkeys(
        ["linalg.eigh", "linalg.svd", "svd", "pca_lowrank", "svd_lowrank"], by_what_it_factorises
    ),
    "topk": by_what_indices_point_at(1),
    "kthvalue": by_what_indices_point_at(1),
    "sort": by_what_indices_point_at(0),
    "argsort": by_what_it_sorts,
    "mode": by_what_indices_point_at(0),
}


OVERFLOWS = "a result, or a step on the way, is beyond the range of fp16"
MAGNIFIES = "it magnifies the rounding of a step to fp16"
CROSSES = "rounding to fp16 crosses a whole number"
NO_LOWERING = "it, or an op that it decomposes into, has no lowering"
COMPLEX_WIDTH = "the dialect has no complex32 or complex128"
NO_EXPORT = "torch.export takes none of its samples"

REFUSED = [
    Exempt(
        "PyTorch's metadata and its kernel disagree on a result's dtype",
        "_native_batch_norm_legit",
        only="float16",
    ),
    Exempt("an integer range with fractional bounds", "arange", only="int32"),
    Exempt(
        "export bounds the result by the size before broadcasting, and its own check fails",
        "masked_select",
    ),
    Exempt("it needs 64-bit hashes of a float's bits", "hash_tensor"),
    Exempt(
        "it needs a factorisation that has no lowering",
        "linalg.eig linalg.eigvals linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve",
    ),
    Exempt(
        NO_LOWERING,
        """_segment_reduce.lengths _segment_reduce.offsets histogram histogramdd
        nn.functional.linear_cross_entropy.chunked tensor_split""",
    ),
    Exempt(NO_LOWERING, "nn.functional.linear_cross_entropy.chunked_none", only="float32 float16"),
    Exempt(COMPLEX_WIDTH, "chalf"),
    Exempt(COMPLEX_WIDTH, "complex view_as_complex", only="float16"),
    Exempt(COMPLEX_WIDTH, "cdouble"),
    Exempt(COMPLEX_WIDTH, "block_diag float_power nn.functional.l1_loss", only="complex64"),
    Exempt(
        "the dialect has the op it needs only for floats",
        """nn.functional.avg_pool1d nn.functional.avg_pool2d nn.functional.avg_pool3d
        nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d
        nn.functional.conv_transpose1d nn.functional.conv_transpose2d
        nn.functional.conv_transpose3d nn.functional.local_response_norm""",
        only="int64",
    ),
    Exempt(
        "the dialect has the op it needs only for real numbers",
        """acos acosh asin asinh atan atanh cholesky cumprod expm1 linalg.cholesky
        linalg.cholesky_ex linalg.det linalg.slogdet linalg.vander log1p logaddexp
        logcumsumexp logdet logsumexp masked.cumprod masked.logsumexp masked.prod matrix_exp
        nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d
        nn.functional.conv_transpose1d nn.functional.conv_transpose2d
        nn.functional.conv_transpose3d nn.functional.rms_norm nn.functional.silu.complex
        prod sigmoid""",
        only="complex64",
    ),
    Exempt("export records a wrong shape for a negative dim", "unique_consecutive"),
]

REFUSED_IF_DYNAMIC = {"resize_as_": "torch cannot remove the in-place op when sizes are dynamic"}

NOT_EXPORTED = [
    Exempt(
        NO_EXPORT,
        """allclose corrcoef cov equal jiterator_2inputs_2outputs
        jiterator_4inputs_with_extra_args jiterator_binary jiterator_binary_return_by_ref
        jiterator_unary linalg.lstsq linalg.lstsq.grad_oriented nn.functional.ctc_loss
        nn.functional.gaussian_nll_loss sparse.mm.reduce sparse.sampled_addmm to_sparse""",
    ),
    Exempt(NO_EXPORT, "item", only="complex64"),
]

POLYGAMMA = """polygamma.polygamma_n_0 polygamma.polygamma_n_1 polygamma.polygamma_n_2
    polygamma.polygamma_n_3 polygamma.polygamma_n_4
    special.polygamma.special_polygamma_n_0"""

POLYNOMIALS = """special.chebyshev_polynomial_t special.chebyshev_polynomial_u
    special.chebyshev_polynomial_v special.chebyshev_polynomial_w special.hermite_polynomial_h
    special.hermite_polynomial_he special.legendre_polynomial_p
    special.shifted_chebyshev_polynomial_t special.shifted_chebyshev_polynomial_u
    special.shifted_chebyshev_polynomial_v special.shifted_chebyshev_polynomial_w"""

BEYOND_FP16_ON_EVERY_UNIT = [
    Exempt(
        "terms near 1,500 cancel, and PyTorch's own float16 result is beyond the tolerance too",
        "nn.functional.multi_head_attention_forward",
        only="float16",
    ),
]

BEYOND_FP16 = [
    Exempt(OVERFLOWS, POLYNOMIALS, only="float32 int32 int64 uint8"),
    Exempt(OVERFLOWS, "special.laguerre_polynomial_l", only="float32 int32 int64"),
    Exempt(MAGNIFIES, "igamma igammac", only="float16"),
    Exempt(MAGNIFIES, "special.airy_ai", only="int32 int64"),
    Exempt(MAGNIFIES, "linalg.pinv.singular", only="float32"),
    Exempt(OVERFLOWS, "nn.functional.cosine_embedding_loss", only="bool"),
    Exempt(OVERFLOWS, "abs", only="complex64"),
    Exempt(OVERFLOWS, POLYGAMMA, only="float32"),
    Exempt(OVERFLOWS, "__rpow__ matrix_exp pow", only="float32 bfloat16"),
    Exempt(OVERFLOWS, "nn.functional.soft_margin_loss", only="float32 float16 bfloat16"),
    Exempt(OVERFLOWS, "special.erfcx", only="float32 int32 int64"),
    Exempt(OVERFLOWS, "nn.functional.poisson_nll_loss", only="int32"),
    Exempt(
        OVERFLOWS,
        "nn.functional.triplet_margin_loss nn.functional.triplet_margin_with_distance_loss",
        only="uint8",
    ),
    Exempt(MAGNIFIES, POLYGAMMA, only="bfloat16"),
    Exempt(MAGNIFIES, "grid_sampler_2d nn.functional.grid_sample", only="float32"),
    Exempt(MAGNIFIES, "grid_sampler_3d", only="float32 float16 bfloat16"),
    Exempt(MAGNIFIES, "sinc", only="int32 bool int64 uint8"),
    Exempt(MAGNIFIES, "nn.functional.pairwise_distance", only="uint8"),
    Exempt(CROSSES, "byte", only="complex64"),
]
