// The inner loops of products and of attention. None of them knows of threads.
#pragma once
#include "weights.h"

// Rows of f32 in memory.
template <class T>
struct Rows {
  T* data;
  i64 stride;

  INLINE T* operator[](i64 row) const { return data + row * stride; }
  INLINE Rows from(i64 row, i64 column = 0) const { return {data + row * stride + column, stride}; }
  INLINE operator Rows<const T>() const { return {data, stride}; }
};
using Input = Rows<const f32>;
using Output = Rows<f32>;

// One matrix of a batch.
template <class W>
struct Matrix {
  W weight;
  i64 offset;

  INLINE typename W::Row row(i64 index) const { return weight.row(offset, index); }
};

// `total` plus the products of the lanes of `x` and `y`, summed into as many lanes as it has.
template <int N, int M>
INLINE Vector<f32, M> add_products(Vector<f32, M> total, Vector<f32, N> x, Vector<f32, N> y) {
  if constexpr (N == M) return multiply_add(x, y, total);
  else return add_products<N / 2, M>(add_products<N / 2, M>(total, x.lo, y.lo), x.hi, y.hi);
}

// out[i] has the dot products of x[i] and the rows [first, last) of `w`, for R rows of `x`.
template <int R, class W>
NOINLINE void dot_rows(Input x, const Matrix<W> w, i64 first, i64 last, i64 depth, Output out) {
  // Enough sums to hide the latency of an addition, and few enough to fit the registers.
  constexpr int WIDTH = W::SCALES_SUMS ? LANES : R == 1 || LANES == 16 ? CHUNK : CHUNK / 2;
  const u32 chunks = depth / CHUNK;
  for (i64 j = first; j < last; ++j) {
    auto row = w.row(j);
    Vector<f32, WIDTH> sums[R] = {};
    for (u32 chunk = 0; chunk < chunks; ++chunk) {
      i64 k = i64(chunk) * CHUNK;
      row.prefetch(k);
      if constexpr (W::SCALES_SUMS) {
        Chunk steps = row.steps(k);
        UNROLL for (int i = 0; i < R; ++i) {
          auto products = add_products<CHUNK, WIDTH>(-0.f, load<Chunk>(x[i] + k), steps);
          sums[i] = multiply_add(products, row.scale(k), sums[i]);
        }
      } else {
        Chunk weights = row.chunk(k);
        UNROLL for (int i = 0; i < R; ++i)
          sums[i] = add_products<CHUNK, WIDTH>(sums[i], load<Chunk>(x[i] + k), weights);
      }
    }
    if constexpr (W::HAS_TAILS) {
      if (i64 k = i64(chunks) * CHUNK; k < depth) {
        UNROLL for (int i = 0; i < R; ++i) {
          Chunk values = Dense<Float32>::Row{{(const u8*)x[i]}}.tail(k, depth - k);
          sums[i] = add_products<CHUNK, WIDTH>(sums[i], values, row.tail(k, depth - k));
        }
      }
    }
    UNROLL for (int i = 0; i < R; ++i) out[i][j - first] = sum(sums[i]);
  }
}

// out[i] is the sum over k of x[i][k] times the columns [first, last) of row k of `w`.
template <int R, class W>
NOINLINE void add_rows(Input x, Matrix<W> w, i64 first, i64 last, i64 depth, Output out) {
  for (i64 column = first; column < last; column += CHUNK) {
    Chunk sums[R] = {};
    for (i64 k = 0; k < depth; ++k) {
      auto row = w.row(k);
      row.prefetch(column, 128);
      Chunk weights = chunk_before<W>(row, column, last);
      UNROLL for (int i = 0; i < R; ++i) sums[i] = multiply_add(weights, x[i][k], sums[i]);
    }
    UNROLL for (int i = 0; i < R; ++i) store(out[i] + column - first, sums[i]);
  }
}

// Whether a row of a stored matrix belongs to one column of a product, or to one step of its sums.
enum class Stored { BY_OUTPUT, BY_INPUT };

// The columns [first, last) of the product of R rows and `w`. `out` has room for whole chunks.
template <int R, Stored STORED, class W>
INLINE void multiply_rows(Input x, Matrix<W> w, i64 first, i64 last, i64 depth, Output out) {
  if constexpr (STORED == Stored::BY_OUTPUT) dot_rows<R>(x, w, first, last, depth, out);
  else add_rows<R>(x, w, first, last, depth, out);
}

// A packed matrix is a run of panels. A panel has PANEL columns, and lies row after row.
constexpr int PANEL = 2 * LANES;
constexpr int STRIP =
    LANES == 16 ? 8 : 6;  // The rows of a tile of sums, which fills the registers.

struct Packed {
  const f32* data;
  i64 rows;

  INLINE Packed from(i64 column) const { return {data + column * rows, rows}; }
};

// Pack the transpose of the rows [first, last) of `w`. The last panel is padded with copies.
template <class W>
NOINLINE void pack_rows(Matrix<W> w, i64 first, i64 last, i64 depth, f32* packed) {
  for (i64 j = 0; j < round_up(last - first, PANEL); j += 8) {
    f32* to = packed + j / PANEL * PANEL * depth + j % PANEL;
    typename W::Row eight[8];
    for (int i = 0; i < 8; ++i) eight[i] = w.row(min(first + j + i, last - 1));
    for (i64 k = 0; k < depth; k += CHUNK) {
      Vector<f32, 8> expanded[8][CHUNK / 8];
      ROLLED for (int i = 0; i < 8; ++i) store(expanded[i], chunk_before<W>(eight[i], k, depth));
      for (i64 step = 0; step < CHUNK && k + step < depth; step += 8) {
        Vector<f32, 8> square[8];
        UNROLL for (int i = 0; i < 8; ++i) square[i] = expanded[i][step / 8];
        transpose(square);
        UNROLL for (int i = 0; i < 8; ++i) {
          if (!W::HAS_TAILS || k + step + i < depth) store(to + (k + step + i) * PANEL, square[i]);
        }
      }
    }
  }
}

// Pack the columns [first, last) of `w`. The last panel is padded.
template <class W>
NOINLINE void pack_columns(Matrix<W> w, i64 first, i64 last, i64 depth, f32* packed) {
  for (i64 k = 0; k < depth; ++k) {
    auto row = w.row(k);
    for (i64 column = first; column < last; column += CHUNK) {
      Chunk weights = chunk_before<W>(row, column, last);
      f32* to = packed + (column - first) * depth + k * PANEL;
      store(to, part<0, PANEL>(weights));
      if (PANEL < CHUNK && column + PANEL < last) store(to + PANEL * depth, weights.hi);
    }
  }
}

// Pack the columns [first, last) of a product's right operand.
template <Stored STORED, class W>
INLINE void pack(Matrix<W> w, i64 first, i64 last, i64 depth, f32* packed) {
  if constexpr (STORED == Stored::BY_OUTPUT) pack_rows(w, first, last, depth, packed);
  else pack_columns(w, first, last, depth, packed);
}

// Memory that will be needed next, which is asked for bit by bit while the arithmetic goes on.
struct Upcoming {
  const u8* next = nullptr;
  i64 step = 0;

  static constexpr i64 PERIOD = 4;  // The steps of a sum between two requests.

  // For `bytes` that are spread over this many steps of a sum.
  static Upcoming of(const void* start, i64 bytes, i64 steps) {
    return {(const u8*)start, min(ceil_div(bytes * PERIOD, max(steps, 1ll)), 64ll)};
  }

  INLINE void request() { __builtin_prefetch(next += step, 0, 2); }
};

struct Lookahead {
  Upcoming rows, weights;
};

template <int R>
INLINE void multiply_tile(Input x, const f32* panel, i64 depth, Output out, Lookahead& ahead) {
  Vector<f32, PANEL> sums[R] = {};
  const f32* given[R];
  UNROLL for (int i = 0; i < R; ++i) {
    given[i] = x[i];
    asm("" : "+r"(given[i]));  // Or else each address is worked out anew from the one before.
  }
  auto add = [&](i64 k) __attribute__((always_inline)) {
    auto w = load<Vector<f32, PANEL>>(panel + k * PANEL);
    UNROLL for (int i = 0; i < R; ++i) sums[i] = multiply_add(w, given[i][k], sums[i]);
  };
  i64 k = 0;
  ROLLED for (; k + Upcoming::PERIOD <= depth; k += Upcoming::PERIOD) {
    ahead.rows.request(), ahead.weights.request();
    UNROLL for (int i = 0; i < Upcoming::PERIOD; ++i) add(k + i);
  }
  ROLLED for (; k < depth; ++k) add(k);
  UNROLL for (int i = 0; i < R; ++i) store(out[i], sums[i]);
}

// The product of up to STRIP rows of `x` and a packed matrix. Whole panels of `out` are written.
// Only the first `depth` rows of the matrix are used.
template <int R = STRIP>
NOINLINE void multiply_strip(Input x, i64 rows, Packed packed, i64 columns, i64 depth, Output out,
                             Lookahead& ahead) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_strip<R - 1>(x, rows, packed, columns, depth, out, ahead);
  }
  Lookahead in_registers = ahead;
  for (i64 column = 0; column < columns; column += PANEL) {
    multiply_tile<R>(x, packed.from(column).data, depth, out.from(0, column), in_registers);
  }
  ahead = in_registers;
}

// The same for any number of rows. They all pass over a few panels before the next are read.
NOINLINE inline void multiply_block(Input x, i64 rows, Packed packed, i64 columns, i64 depth,
                                    Output out) {
  constexpr i64 FLOATS_IN_CACHE = 4 << 10;
  i64 span = max(FLOATS_IN_CACHE / PANEL / max(depth, 1ll), 1ll) * PANEL;
  for (i64 column = 0; column < columns; column += span) {
    i64 steps = ceil_div(rows, STRIP) * span / PANEL * depth;
    Lookahead next{
        {(const u8*)x.data},
        Upcoming::of(packed.from(column + span).data, span * depth * sizeof(f32), steps)};
    for (i64 row = 0; row < rows; row += STRIP) {
      multiply_strip(x.from(row), rows - row, packed.from(column), min(span, columns - column),
                     depth, out.from(row, column), next);
    }
  }
}
