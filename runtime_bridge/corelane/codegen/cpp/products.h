// Batches of matrix products, shared among the threads. Sums are handed to an epilogue while they
// are still in the first-level cache.
#pragma once
#include "microkernels.h"
#include "nibbles.h"
#include "run.h"

// Sums of a product. Its rows are numbered through the whole batch.
struct Tile {
  i64 first_row, last_row, first, last;
  Input sums;
};
using Epilogue = Callback<const Tile&>;

// Where an epilogue reads or writes this row of its tile, it asks for the same of the next strip.
// That memory may be in another core's cache, and can then be on its way during the strip's sums.
template <class T>
INLINE void prefetch_next_strip(const T* start, i64 row_stride, const Tile& tile) {
  ROLLED for (i64 i = 0; i < tile.last - tile.first; i += 64 / sizeof(T))
    __builtin_prefetch(start + STRIP * row_stride + i, 1, 2);
}

struct Product {
  i64 batch, rows, depth, columns;
  Input x;
  const i64* x_offsets;  // For each matrix of the batch. Null if there is only one.
  const i64* w_offsets;
  Epilogue finish;

  Input x_of(i64 matrix) const { return x.from(0, x_offsets ? x_offsets[matrix] : 0); }
  i64 w_offset(i64 matrix) const { return w_offsets ? w_offsets[matrix] : 0; }

  void finish_rows(i64 matrix, i64 first_row, i64 row_count, i64 first, i64 last,
                   Input sums) const {
    finish({matrix * rows + first_row, matrix * rows + first_row + row_count, first, last, sums});
  }
};

constexpr i64 FEW_ROWS = 8;  // With more, it pays to expand the weights into memory.

// Calls `sums_of(matrix, first row, row count, first column, last column, out)` for groups of one
// or GROUP rows, and each weight comes from memory only once.
template <int GROUP, class F>
INLINE void stream_weights(Run& run, const Product& p, int bits, F sums_of) {
  constexpr i64 SPAN = 2 * CHUNK;
  i64 chunks = ceil_div(p.columns, CHUNK);
  f64 cost = CHUNK * p.depth * (0.02 * p.rows + 0.008 * bits);
  run.parallel(p.batch * chunks, cost, [&](i64 item, i64 end, i64) {
    f32 sums[GROUP * SPAN];
    while (item < end) {
      i64 matrix = item / chunks, first = item % chunks * CHUNK;
      i64 last = min(first + min(SPAN, (end - item) * CHUNK), p.columns);
      for (i64 row = 0, size; row < p.rows; row += size) {
        size = p.rows - row >= GROUP ? GROUP : 1;
        sums_of(matrix, row, size, first, last, Output{sums, SPAN});
        p.finish_rows(matrix, row, size, first, last, {sums, SPAN});
      }
      item += ceil_div(last - first, CHUNK);
    }
  });
}

// `x_of` gives the left operand's rows for a matrix of the batch.
template <Stored STORED, class W, class F>
INLINE void stream_exactly(Run& run, const Product& p, const W& weight, F x_of) {
  constexpr int GROUP = STORED == Stored::BY_OUTPUT ? 4 : 2;
  stream_weights<GROUP>(run, p, W::BITS,
                        [&](i64 matrix, i64 row, i64 size, i64 first, i64 last, Output out) {
                          Input x = x_of(matrix).from(row);
                          Matrix<W> w{weight, p.w_offset(matrix)};
                          if (size == 1) multiply_rows<1, STORED>(x, w, first, last, p.depth, out);
                          else multiply_rows<GROUP, STORED>(x, w, first, last, p.depth, out);
                        });
}

template <Stored STORED, class W>
NOINLINE void multiply_few_rows(Run& run, const Product& p, const W& weight) {
  if constexpr (STORED == Stored::BY_OUTPUT && Shuffled<W>::IS_FASTER) {
    Scratch<f32> memory(run, count(p.batch, p.rows, p.depth));
    if (!memory) return;
    Output x{memory, p.depth};
    for (i64 row = 0; row < p.batch * p.rows; ++row) {
      const f32* given = p.x_of(row / p.rows)[row % p.rows];
      for (i64 k = 0; k < p.depth; k += CHUNK) {
        auto values = load<Chunk>(given + k);
        store(x[row] + k, shuffle<CHUNK, Shuffled<W>::Table::column_in>(values, values));
      }
    }
    stream_exactly<STORED>(run, p, Shuffled<W>{weight},
                           [&](i64 matrix) { return x.from(matrix * p.rows); });
  } else {
    stream_exactly<STORED>(run, p, weight, [&](i64 matrix) { return p.x_of(matrix); });
  }
}

// Takes a matrix of the batch, a first column, one past the last, and where to pack them.
using Packer = Callback<i64, i64, i64, f32*>;

// Takes the same, and sets where their stored weights start and end, if they lie in one run.
using Locator = Callback<i64, i64, i64, const u8**>;

// Each task packs as many columns as stay in the second-level cache, and passes the rows over them.
NOINLINE inline void multiply_packed(Run& run, const Product& p, Packer pack_span, Locator locate) {
  constexpr i64 PACKED_FLOATS = 48 << 10, MAX_SPAN = 128, TILE = 64, MIN_BAND = 32 * STRIP;
  i64 span = min(max(PACKED_FLOATS / max(p.depth, 1ll) / CHUNK, 1ll) * CHUNK, MAX_SPAN);
  while (span > CHUNK && p.batch * ceil_div(p.columns, span) < 6 * run.threads) span -= CHUNK;
  i64 spans = ceil_div(p.columns, span);
  i64 bands = max(min(ceil_div(6 * run.threads, p.batch * spans), p.rows / MIN_BAND), 1ll);
  i64 band = round_up(ceil_div(p.rows, bands), STRIP);
  Scratch<f32> packed(run, count(run.threads, span, p.depth));
  if (!packed) return;
  run.parallel(p.batch * spans * bands, 0.02 * span * p.depth * band,
               [&](i64 item, i64 end, i64 thread) {
                 f32 *own = packed + thread * span * p.depth, sums[STRIP * TILE];
                 for (; item < end; ++item) {
                   i64 matrix = item / (spans * bands), first = item % spans * span,
                       last = min(first + span, p.columns);
                   i64 top = item / spans % bands * band, bottom = min(top + band, p.rows);
                   pack_span(matrix, first, last, own);
                   // Threads take tasks in turn, so this one is likely to get those columns next.
                   i64 later = (item + (item + 1 < end ? 1 : run.threads)) % spans * span;
                   const u8* stored[2] = {};
                   locate(matrix, later, min(later + span, p.columns), stored);
                   i64 steps = ceil_div(last - first, PANEL) * p.depth;
                   Lookahead ahead{{},
                                   Upcoming::of(stored[0], stored[1] - stored[0],
                                                ceil_div(bottom - top, STRIP) * steps)};
                   for (i64 row = top; row < bottom && !*run.is_cancelled; row += STRIP) {
                     Input x = p.x_of(matrix).from(row);
                     ahead.rows = Upcoming::of(x[STRIP], STRIP * x.stride * sizeof(f32), steps);
                     for (i64 column = first; column < last; column += TILE) {
                       i64 size = min<i64>(STRIP, bottom - row), width = min(TILE, last - column);
                       multiply_strip(x, size, Packed{own, p.depth}.from(column - first), width,
                                      p.depth, {sums, TILE}, ahead);
                       p.finish_rows(matrix, row, size, column, column + width, {sums, TILE});
                     }
                   }
                 }
               });
}

template <Stored STORED, class W>
NOINLINE void multiply_many_rows(Run& run, const Product& p, const W& weight) {
  auto pack_span = [&](i64 matrix, i64 first, i64 last, f32* packed) {
    pack<STORED>(Matrix<W>{weight, p.w_offset(matrix)}, first, last, p.depth, packed);
  };
  auto locate = [&](i64 matrix, i64 first, i64 last, const u8** stored) {
    if constexpr (STORED == Stored::BY_OUTPUT) {
      stored[0] = weight.row(p.w_offset(matrix), first).data;
      stored[1] = weight.row(p.w_offset(matrix), last - 1).address(p.depth);
    }
  };
  multiply_packed(run, p, pack_span, locate);
}

// ROWS is `p.rows` if that is static, and otherwise 0. It saves compiling an unused kernel.
template <Stored STORED, i64 ROWS, class W>
INLINE void multiply(Run& run, const Product& p, const W& weight) {
  if (!count(p.batch, p.rows, p.columns)) return;
  if ((ROWS ? ROWS : p.rows) <= FEW_ROWS) multiply_few_rows<STORED>(run, p, weight);
  else multiply_many_rows<STORED>(run, p, weight);
}
