// Elementary functions of f32 without branches or calls, so that loops over them vectorise.
// The coefficients are minimax fits. f64 uses the C library.
#pragma once
#include "vectors.h"

template <class F, class... Rest>
INLINE F polynomial(F x, f32 constant, Rest... rest) {
  if constexpr (sizeof...(rest)) return multiply_add(polynomial(x, rest...), x, constant);
  return constant;
}

// e ** x is `fraction * 2 ** exponent`. F is f32 or a vector of it, and I the same of i32.
template <class F, class I>
struct Exponential {
  F fraction;
  I exponent;

  INLINE Exponential(F x) {
    constexpr f32 TO_INTEGER = 0x1.8p23f;  // A sum with this has no bits after the point.
    F shifted = multiply_add(x, 1.44269504f, TO_INTEGER), n = shifted - TO_INTEGER;
    F r = multiply_add(n, 2.12194440e-4f, multiply_add(n, -0.693359375f, x));
    fraction =
        polynomial(r, 1, 1, 0.49999994f, 0.16666521f, 0.04166839f, 0.008368718f, 0.0013814605f);
    exponent = bit_cast<I>(shifted) - bit_cast<i32>(TO_INTEGER);
  }

  INLINE static F power_of_two(I exponent) { return bit_cast<F>((exponent + 127) << 23); }
};

INLINE f32 exp(f32 x) {
  Exponential<f32, i32> e(min(max(x, -105.f), 89.f));
  // In two steps, since the result may be subnormal, or finite with an exponent of 128.
  i32 half = e.exponent >> 1;
  return e.fraction * e.power_of_two(half) * e.power_of_two(e.exponent - half);
}

// For x <= 0. It gives 0 in place of a subnormal result, which is slow to compute with.
template <class F>
INLINE F exp_of_negative(F x) {
  Exponential<F, decltype(+(x < x))> e(max(x, F(-88.f)));
  return e.fraction * e.power_of_two(e.exponent);
}

// 1 - erf(|x|), with an absolute error of about 1e-7.
INLINE f32 erf_tail(f32 x) {
  f32 a = min(__builtin_fabsf(x), 6.f);
  return exp_of_negative(a * polynomial(a, -1.1283829f, -0.636554f, -0.103153065f, 0.020144679f,
                                        -0.0012224298f, -0.00059329695f, 0.00016966768f,
                                        -1.4391582e-5f));
}

INLINE f32 erf(f32 x) {
  f32 near_zero = x * polynomial(x * x, 1.1283791f, -0.3761262f, 0.11283393f, -0.026835432f,
                                 0.0051159756f, -0.00067610474f);
  return __builtin_fabsf(x) < 0.75f ? near_zero : __builtin_copysignf(1 - erf_tail(x), x);
}

INLINE f32 tanh(f32 x) {
  f32 near_zero =
      x * polynomial(x * x, 1, -0.333333f, 0.13331959f, -0.05378667f, 0.020805327f, -0.005905795f);
  f32 e = exp_of_negative(-2 * __builtin_fabsf(x));
  return __builtin_fabsf(x) < 0.6f ? near_zero : __builtin_copysignf((1 - e) / (1 + e), x);
}

INLINE f32 gelu(f32 x) {
  return 0.5f * x * (1 + __builtin_copysignf(1 - erf_tail(x * 0.70710678f), x));
}

INLINE f64 exp(f64 x) { return __builtin_exp(x); }
INLINE f64 erf(f64 x) { return __builtin_erf(x); }
INLINE f64 tanh(f64 x) { return __builtin_tanh(x); }
INLINE f64 gelu(f64 x) { return 0.5 * x * (1 + erf(x * 0.7071067811865476)); }

template <class T>
INLINE T gelu_tanh(T x) {
  return T(0.5) * x * (1 + tanh(T(0.7978845608028654) * (x + T(0.044715) * x * x * x)));
}
