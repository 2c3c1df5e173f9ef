// How each dtype is stored. `at<E>` reads one element as f32, and `read<E, N>` reads N of them.
// Elements of less than a byte lie end to end, from the lowest bit of the first byte.
#pragma once
#include "vectors.h"

template <int N>
using Raw = Vector<u32, N>;

template <int N>
INLINE Vector<f32, N> from_half_bits(Raw<N> bits) {
  return convert<f32>(bit_cast<Vector<f16, N>>(convert<u16>(bits)));
}

// `decode` takes the bits of each element at the top of a lane, above bits that may hold anything.
template <int BIT_COUNT, bool SIGNED>
struct Integer {
  static constexpr int BITS = BIT_COUNT;
  static constexpr bool IS_SIGNED = SIGNED;
  template <int N>
  INLINE static Vector<f32, N> decode(Raw<N> x) {
    if (SIGNED) return convert<f32>(bit_cast<Vector<i32, N>>(x) >> (32 - BITS));
    return convert<f32>(bit_cast<Vector<i32, N>>(x >> (32 - BITS)));
  }
};

struct Float32 {
  static constexpr int BITS = 32;
  template <int N>
  INLINE static Vector<f32, N> decode(Raw<N> x) {
    return bit_cast<Vector<f32, N>>(x);
  }
};

struct Float16 {
  static constexpr int BITS = 16;
  template <int N>
  INLINE static Vector<f32, N> decode(Raw<N> x) {
    return from_half_bits<N>(x >> 16);
  }
};

struct BFloat16 {
  static constexpr int BITS = 16;
  template <int N>
  INLINE static Vector<f32, N> decode(Raw<N> x) {
    return Float32::decode<N>(x & 0xFFFF0000);
  }
};

// Its bits, moved into those of an f16, give its value up to a power of two.
template <int EXPONENT_BITS, int MANTISSA_BITS>
struct Minifloat {
  static constexpr int BITS = 1 + EXPONENT_BITS + MANTISSA_BITS;
  template <int N>
  INLINE static Vector<f32, N> decode(Raw<N> x) {
    constexpr u32 ALL_ONES = (1 << (BITS - 1)) - 1;
    Raw<N> magnitude = x >> (32 - BITS) & ALL_ONES, bits = magnitude << (10 - MANTISSA_BITS);
    if (EXPONENT_BITS == 4) bits = magnitude == ALL_ONES ? Raw<N>(0x7E00) : bits;  // Its only NaN.
    return from_half_bits<N>(bits | (x >> 16 & 0x8000)) *
           f32(1 << (16 - (1 << (EXPONENT_BITS - 1))));
  }
};

// float8_e8m0fnu.
struct PowerOfTwo {
  static constexpr int BITS = 8;
  template <int N>
  INLINE static Vector<f32, N> decode(Raw<N> x) {
    Raw<N> exponent = x >> 24;
    return Float32::decode<N>(exponent << 23 |
                              (exponent == 0 || exponent == 255 ? Raw<N>(1 << 22) : Raw<N>(0)));
  }
};

// The bits of N elements that start on a byte, each at the top of a lane.
template <int BITS, int N>
INLINE Raw<N> raw(const u8* from) {
  constexpr int PER_WORD = BITS == 6 ? 4 : 8;
  if constexpr (BITS == 32) {
    return load<Raw<N>>(from);
  } else if constexpr (BITS == 16) {
    return convert<u32>(load<Vector<u16, N>>(from)) << 16;
  } else if constexpr (BITS == 8) {
    return convert<u32>(load<Vector<u8, N>>(from)) << 24;
  } else if constexpr (N > PER_WORD) {
    return join(raw<BITS, N / 2>(from), raw<BITS, N / 2>(from + N / 2 * BITS / 8));
  } else {
    u32 word = 0;
    __builtin_memcpy(&word, from, N * BITS / 8);
    return Raw<N>(word) << lanes_of<N, [](int i) { return u32(32 - BITS - i * BITS); }>();
  }
}

template <class E>
INLINE f32 at(const u8* data, i64 index) {
  if constexpr (E::BITS >= 8) {
    return E::template decode<1>(raw<E::BITS, 1>(data + index * (E::BITS / 8)))[0];
  } else {
    u64 bit = index * E::BITS;
    u32 bits = data[bit / 8];
    if (8 % E::BITS && bit % 8 + E::BITS > 8) bits |= data[bit / 8 + 1] << 8;
    return E::template decode<1>(bits >> bit % 8 << (32 - E::BITS))[0];
  }
}

// `index` is a multiple of N, unless the elements are whole bytes.
template <class E, int N>
INLINE Vector<f32, N> read(const u8* data, i64 index) {
  if constexpr (N * E::BITS % 8 == 0) {
    return E::template decode<N>(raw<E::BITS, N>(data + u64(index) * E::BITS / 8));
  } else {
    Vector<f32, N> x;
    UNROLL for (int i = 0; i < N; ++i) x[i] = at<E>(data, index + i);
    return x;
  }
}
