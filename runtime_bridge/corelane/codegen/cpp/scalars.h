// Number types and conversions. Each follows the reference kernel of the same name.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f16 = _Float16;
using f32 = float;
using f64 = double;

#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

constexpr f32 INF = __builtin_inff();
constexpr f32 NOT_A_NUMBER = __builtin_nanf("");

template <class To, class From>
INLINE To bit_cast(From x) {
  return __builtin_bit_cast(To, x);
}
template <class T>
INLINE T min(T x, T y) {
  return y < x ? y : x;
}
template <class T>
INLINE T max(T x, T y) {
  return y > x ? y : x;
}
INLINE i64 ceil_div(i64 x, i64 y) { return (x + y - 1) / y; }
INLINE i64 round_up(i64 x, i64 multiple) { return ceil_div(x, multiple) * multiple; }

// `x * y + z`, in one instruction where the processor has it.
template <class X, class Y, class Z>
INLINE auto multiply_add(X x, Y y, Z z) {
#pragma clang fp contract(fast)
  return x * y + z;
}

struct bf16 {
  u16 bits;

  INLINE bf16(f32 x) {
    u32 wide = bit_cast<u32>(x);
    bits = x != x ? (wide >> 16) | 0x40 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  INLINE operator f32() const { return bit_cast<f32>(u32(bits) << 16); }
};

// An inexact result gets an odd last bit, so that rounding it again to f16 rounds only once.
INLINE f32 to_odd(f64 x) {
  f32 nearest = x;
  u32 toward_zero = bit_cast<u32>(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(x));
  return nearest == x || x != x ? nearest : bit_cast<f32>(toward_zero | 1);
}

// C++ leaves the result undefined where it does not fit, and an index may be made from it.
template <class To, class From>
INLINE To truncate(From x) {
  if constexpr (__is_same(To, i32)) {
    return x >= -0x1p31f && x < 0x1p31f ? i32(x) : i32(1u << 31);
  } else if (__is_same(To, u64) && x >= 0x1p63f) {
    return x < 0x1p64f ? u64(x) : 0;
  } else {
    return x >= -0x1p63f && x < 0x1p63f ? i64(x) : i64(1ull << 63);
  }
}

// Unlike `max` and `min`, these return NaN if either operand is NaN.
template <class T>
INLINE T maximum(T x, T y) {
  return x > y || x != x ? x : y;
}
template <class T>
INLINE T minimum(T x, T y) {
  return x < y || x != x ? x : y;
}

template <class T>
INLINE T floor_divide(T x, T y) {
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T>
INLINE T remainder(T x, T y) {
  return T(-1) < 0 && y == T(-1) ? 0 : x % y;
}

template <class T>
INLINE T power(T x, T y) {
  if (y < 0) return x == 1 || x == T(-1) ? (y & 1 ? x : 1) : 0;
  u64 result = 1;
  for (u64 square = x; y; y >>= 1, square *= square) result *= y & 1 ? square : 1;
  return result;
}

// Where Python's slice of a sequence of this size starts or ends.
INLINE i64 slice_bound(i64 bound, i64 size) {
  return min(max(bound < 0 ? bound + size : bound, 0ll), size);
}

INLINE i64 range_length(i64 start, i64 stop, i64 step) {
  if (step > 0 ? stop <= start : stop >= start) return 0;
  u64 distance = step > 0 ? stop - start : start - stop;
  return min((distance - 1) / u64(step > 0 ? step : -step), 1ull << 62) + 1;
}

// The product of sizes, or a number too large to allocate if that overflows.
template <class... Sizes>
INLINE i64 count(Sizes... sizes) {
  i64 total = 1;
  bool overflows = (__builtin_mul_overflow(total, i64(sizes), &total) | ... | false);
  return ((sizes == 0) || ...) ? 0 : overflows ? 1ll << 62 : total;
}

// The position that padding by reflection reads.
INLINE i64 reflect(i64 position, i64 size) {
  i64 period = max(2 * size - 2, 1ll), phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}
