// Vectors of any width, which the compiler splits into the processor's registers. Only the three
// functions at the end have code for particular instruction sets.
#pragma once
#include "scalars.h"

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

#ifndef CORELANE_LANES
#ifdef __AVX512F__
#define CORELANE_LANES 16
#else
#define CORELANE_LANES 8  // On NEON that is two registers, of which it has twice as many.
#endif
#endif

constexpr int LANES = CORELANE_LANES;
constexpr int CHUNK = 32;  // The number of weights that are expanded at once.

using Chunk = Vector<f32, CHUNK>;
using Bytes = Vector<u8, 32>;
using SignedBytes = Vector<i8, 32>;
using Sums = Vector<i32, 8>;
using Register = char __attribute__((vector_size(32)));  // As x86's built-in functions take it.

template <class V>
INLINE V load(const void* from) {
  V x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
INLINE void store(void* to, V x) {
  __builtin_memcpy(to, &x, sizeof x);
}

template <class To, class From, int N>
INLINE Vector<To, N> convert(Vector<From, N> x) {
  return __builtin_convertvector(x, Vector<To, N>);
}

template <class, int...>
struct Sequence {};
template <int N>
using Lanes = __make_integer_seq<Sequence, int, N>;

template <auto SOURCE, class V, int... I>
INLINE auto shuffle(V x, V y, Sequence<int, I...>) {
  return __builtin_shufflevector(x, y, SOURCE(I)...);
}

// N lanes, of which lane i is lane SOURCE(i) of `x` followed by `y`.
template <int N, auto SOURCE, class V>
INLINE auto shuffle(V x, V y) {
  return shuffle<SOURCE>(x, y, Lanes<N>());
}

template <auto VALUE, int... I>
INLINE auto lanes_of(Sequence<int, I...>) {
  return Vector<decltype(VALUE(0)), sizeof...(I)>{VALUE(I)...};
}

// The constant whose lane i is VALUE(i).
template <int N, auto VALUE>
INLINE auto lanes_of() {
  return lanes_of<VALUE>(Lanes<N>());
}

template <int FIRST, int N, class V>
INLINE auto part(V x) {
  return shuffle<N, [](int i) { return FIRST + i; }>(x, x);
}

template <class T, int N>
INLINE Vector<T, 2 * N> join(Vector<T, N> x, Vector<T, N> y) {
  return shuffle<2 * N, [](int i) { return i; }>(x, y);
}

template <class T, int N>
INLINE Vector<T, 2 * N> interleave(Vector<T, N> x, Vector<T, N> y) {
  return shuffle<2 * N, [](int i) { return i / 2 + i % 2 * N; }>(x, y);
}

template <int TIMES, class T, int N>
INLINE Vector<T, TIMES * N> repeat_each(Vector<T, N> x) {
  return shuffle<TIMES * N, [](int i) { return i / TIMES; }>(x, x);
}

template <class T, int N>
INLINE T sum(Vector<T, N> x) {
  if constexpr (N == 2) return x[0] + x[1];
  else return sum(part<0, N / 2>(x) + part<N / 2, N / 2>(x));
}

// The largest lane, if none is NaN.
template <class T, int N>
INLINE T largest(Vector<T, N> x) {
  if constexpr (N == 2) return max<T>(x[0], x[1]);
  else return largest(max(part<0, N / 2>(x), part<N / 2, N / 2>(x)));
}

// Integers that are in the order of the magnitudes, with NaN as the largest.
INLINE Vector<i32, CHUNK> magnitude_bits(Chunk x) {
  return bit_cast<Vector<i32, CHUNK>>(x) & 0x7FFFFFFF;
}

// Of 32-bit lanes. The first two rounds stay within 128 bits, where shuffles are cheap.
template <class T>
INLINE void transpose(Vector<T, 8> (&rows)[8]) {
  Vector<T, 8> pairs[8], quads[8];
  UNROLL for (int i = 0; i < 8; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    int from = i / 2 * 4 + i % 2;
    quads[2 * i] = __builtin_shufflevector(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[2 * i + 1] =
        __builtin_shufflevector(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    rows[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    rows[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// `table[index]` for each index, all of which are below 16.
INLINE Bytes look_up(Vector<u8, 16> table, Bytes indices) {
#ifdef __AVX2__
  return bit_cast<Bytes>(__builtin_ia32_pshufb256(bit_cast<Register>(join(table, table)),
                                                  bit_cast<Register>(indices)));
#else
  auto half = [&](Vector<u8, 16> x) {
    asm("tbl %0.16b, {%1.16b}, %0.16b" : "+w"(x) : "w"(table));
    return x;
  };
  return join(half(indices.lo), half(indices.hi));
#endif
}

// `total` plus the sums of each four consecutive products. No `x` is -128.
INLINE Sums add_dot(Sums total, SignedBytes w, SignedBytes x);

// The same for N vectors of codes at once, which have so few bits that a sum fits 16 bits.
template <int N>
INLINE Sums add_dots(Sums total, const Bytes (&w)[N], const SignedBytes (&x)[N]) {
#if defined(__AVX512VNNI__)
  UNROLL for (int i = 0; i < N; ++i)
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(w[i]), "v"(x[i]));
#elif defined(__AVX2__)
  Vector<i16, 16> pairs = 0, ones = 1;
  UNROLL for (int i = 0; i < N; ++i) {
    pairs += bit_cast<Vector<i16, 16>>(
        __builtin_ia32_pmaddubsw256(bit_cast<Register>(w[i]), bit_cast<Register>(x[i])));
  }
  total += bit_cast<Sums>(__builtin_ia32_pmaddwd256(pairs, ones));
#else
  UNROLL for (int i = 0; i < N; ++i) total = add_dot(total, bit_cast<SignedBytes>(w[i]), x[i]);
#endif
  return total;
}

INLINE Sums add_dot(Sums total, SignedBytes w, SignedBytes x) {
#if defined(__AVX2__)
  asm("vpsignb %1, %0, %0" : "+x"(x) : "x"(w));
  asm("vpabsb %0, %0" : "+x"(w));
  return add_dots(total, {bit_cast<Bytes>(w)}, {x});
#elif defined(__ARM_FEATURE_DOTPROD)
  auto half = [](Vector<i32, 4> total, Vector<i8, 16> w, Vector<i8, 16> x) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(w), "w"(x));
    return total;
  };
  return join(half(total.lo, w.lo, x.lo), half(total.hi, w.hi, x.hi));
#else
  Vector<i16, 32> products = convert<i16>(w) * convert<i16>(x);
  Vector<i16, 16> pairs = products.even + products.odd;
  return total + convert<i32>(pairs.even) + convert<i32>(pairs.odd);
#endif
}
