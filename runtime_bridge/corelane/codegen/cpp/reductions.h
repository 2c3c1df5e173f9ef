// Reductions, scans and sorting along one row, whose elements a function gives by position.
#pragma once
#include "scalars.h"

// In runs, so that the error of a long sum of floats grows slowly.
template <class T, class F>
INLINE T sum_of(i64 size, F element) {
#pragma clang fp reassociate(on)
  constexpr i64 RUN = 4096;
  T total = 0;
  for (i64 first = 0; first < size; first += RUN) {
    T partial = 0;
    for (i64 i = first, last = min(first + RUN, size); i < last; ++i) partial += element(i);
    total += partial;
  }
  return total;
}

template <class T, class F>
INLINE T product_of(i64 size, F element) {
  T total = 1;
  for (i64 i = 0; i < size; ++i) total *= element(i);
  return total;
}

// The largest element if SIGN is 1, and the smallest if it is -1. NaN wins.
template <int SIGN, class T, class F>
INLINE T extreme_of(i64 size, T best, F element) {
  if constexpr (__is_same(T, f32)) {
    // As integers in the same order, since the compiler vectorises a maximum of those.
    auto ordered = [](i32 bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); };
    i32 peak = ordered(bit_cast<i32>(-INF));
    for (i64 i = 0; i < size; ++i) {
      f32 x = SIGN * element(i);
      peak = max(peak, x != x ? 0x7FC00000 : ordered(bit_cast<i32>(x)));
    }
    return SIGN * bit_cast<f32>(ordered(peak));
  } else {
    for (i64 i = 0; i < size; ++i)
      best = SIGN > 0 ? maximum<T>(best, element(i)) : minimum<T>(best, element(i));
    return best;
  }
}

template <class F>
INLINE i64 argmax_of(i64 size, F element) {
  i64 found = 0;
  auto best = element(0);
  for (i64 i = 1; i < size && best == best; ++i) {
    if (auto x = element(i); !(x <= best)) found = i, best = x;
  }
  return found;
}

// A stable sort of positions, with NaN last. Heapsort needs no memory, and ties go by position.
template <bool DESCENDING, class T>
void argsort(const T* x, i32* order, i64 size) {
  auto is_before = [&](i32 i, i32 j) {
    if (x[i] != x[i] || x[j] != x[j]) return x[i] == x[i] || (x[j] != x[j] && i < j);
    return x[i] == x[j] ? i < j : (x[i] < x[j]) != DESCENDING;
  };
  auto sink = [&](i32 moved, i64 hole, i64 end) {
    for (i64 child; (child = 2 * hole + 1) < end; hole = child) {
      child += child + 1 < end && is_before(order[child], order[child + 1]);
      if (!is_before(moved, order[child])) break;
      order[hole] = order[child];
    }
    order[hole] = moved;
  };
  for (i64 i = 0; i < size; ++i) order[i] = i;
  for (i64 i = size / 2; i--;) sink(order[i], i, size);
  for (i64 end = size - 1; end > 0; --end) {
    i32 moved = order[end];
    order[end] = order[0];
    sink(moved, 0, end);
  }
}
