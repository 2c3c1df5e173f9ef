// Products of 4-bit and 8-bit integer weights with activations that are rounded to int8, in blocks
// of CHUNK. They are not exact, so they run only where the user has allowed that.
#pragma once
#include "products.h"

constexpr int STEP = 2 * CHUNK;  // The weights of one turn of the loop. It divides the depth.

// STEP activations, in the order that 32 bytes of codes hold their weights. Each of the 8 lanes of
// a vector of sums covers 32 bits of codes.
template <int BITS>
struct RoundedStep {
  static constexpr int VECTORS = BITS / 4;
  SignedBytes codes[2];
  Sums totals[VECTORS];  // The sum of the activations of each lane, to apply a zero point with.
  Vector<f32, 8> scales[VECTORS];

  INLINE RoundedStep(const f32* x) {
    for (int half = 0; half < 2; ++half) {
      Chunk values = load<Chunk>(x + half * CHUNK);
      f32 peak = bit_cast<f32>(largest(magnitude_bits(values)));  // NaN makes the results NaN.
      Chunk steps = __builtin_elementwise_roundeven(values * (127 / peak));
      bool is_usable = peak > 0x1p-120f && peak < INF;
      codes[half] = is_usable ? convert<i8>(convert<i32>(steps)) : SignedBytes(0);
      scales[half % VECTORS] =
          BITS == 4 && half ? join(scales[0].lo, Vector<f32, 4>(peak / 127)) : peak / 127;
    }
    if constexpr (BITS == 4) {
      auto both = join(codes[0], codes[1]);
      codes[0] = both.even, codes[1] = both.odd;
      totals[0] = add_dots(0, {Bytes(1), Bytes(1)}, codes);
    } else {
      for (int i = 0; i < 2; ++i) totals[i] = add_dots(0, {Bytes(1)}, {codes[i]});
    }
  }
};

template <int R, class Code, class Scale, class Zero, int BLOCK>
NOINLINE void dot_rounded(Rows<const RoundedStep<Code::BITS>> x,
                          const Matrix<Linear<Code, Scale, Zero, Absent, BLOCK, false>> w,
                          i64 first, i64 last, i64 depth, Output out) {
  constexpr int BITS = Code::BITS, VECTORS = BITS / 4, COLUMNS = STEP / VECTORS;
  // 4-bit codes are multiplied as unsigned numbers and 8-bit ones as signed, which shifts the
  // others.
  constexpr int SHIFT = BITS == 4 ? 8 * Code::IS_SIGNED : -128 * !Code::IS_SIGNED;
  constexpr u8 FLIPPED = !SHIFT ? 0 : BITS == 4 ? 0x88 : 0x80;
  for (i64 j = first; j < last; ++j) {
    auto row = w.row(j);
    Vector<f32, 8> sums[R][VECTORS] = {};
    for (u32 number = 0; number < u32(depth / STEP); ++number) {
      i64 step = number;
      row.prefetch(step * STEP);
      UNROLL for (int v = 0; v < VECTORS; ++v) {
        i64 column = step * STEP + v * COLUMNS;
        Bytes codes = load<Bytes>(row.address(column)) ^ FLIPPED;
        UNROLL for (int i = 0; i < R; ++i) {
          const auto& given = x[i][step];
          Sums dots = given.totals[v] * -SHIFT;
          if constexpr (BITS == 4) dots = add_dots(dots, {codes & 15, codes >> 4}, given.codes);
          else dots = add_dot(dots, bit_cast<SignedBytes>(codes), given.codes[v]);
          Vector<f32, 8> steps = convert<f32>(dots), scale = given.scales[v];
          if constexpr (!__is_same(Zero, Absent)) {
            steps -= row.template each<Zero, COLUMNS, 8>(row.zeros, column) *
                     convert<f32>(given.totals[v]);
          }
          if constexpr (!__is_same(Scale, Absent) && BLOCK)
            scale *= row.template each<Scale, COLUMNS, 8>(row.scales, column);
          sums[i][v] = multiply_add(steps, scale, sums[i][v]);
        }
      }
    }
    UNROLL for (int i = 0; i < R; ++i) {
      out[i][j - first] = sum(VECTORS == 1 ? sums[i][0] : sums[i][0] + sums[i][VECTORS - 1]);
      if constexpr (!__is_same(Scale, Absent) && !BLOCK)
        out[i][j - first] *= at<Scale>(row.scales, row.first);
    }
  }
}

template <class W>
NOINLINE void multiply_few_rounded(Run& run, const Product& p, const W& weight) {
  using Step = RoundedStep<W::BITS>;
  i64 steps = p.depth / STEP;
  Scratch<Step> rounded(run, count(p.batch, p.rows, steps));
  if (!rounded) return;
  run.parallel(p.batch * p.rows, 15 * steps, [&](i64 row, i64 end, i64) {
    for (; row < end; ++row) {
      for (i64 i = 0; i < steps; ++i)
        rounded[row * steps + i] = Step(p.x_of(row / p.rows)[row % p.rows] + i * STEP);
    }
  });
  stream_weights<4>(run, p, W::BITS,
                    [&](i64 matrix, i64 row, i64 size, i64 first, i64 last, Output out) {
                      Rows<const Step> x{rounded + (matrix * p.rows + row) * steps, steps};
                      Matrix<W> w{weight, p.w_offset(matrix)};
                      if (size == 1) dot_rounded<1>(x, w, first, last, p.depth, out);
                      else dot_rounded<4>(x, w, first, last, p.depth, out);
                    });
}

template <Stored STORED, i64 ROWS, class W>
INLINE void multiply_rounded(Run& run, const Product& p, const W& weight) {
  static_assert(STORED == Stored::BY_OUTPUT);
  if (!count(p.batch, p.rows, p.columns)) return;
  if ((ROWS ? ROWS : p.rows) <= FEW_ROWS) multiply_few_rounded(run, p, weight);
  else multiply_many_rows<STORED>(run, p, weight);
}
