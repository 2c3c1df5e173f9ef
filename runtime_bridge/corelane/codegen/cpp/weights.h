// The matrices that products read. Each has `row(offset, index)`, where `offset` counts elements to
// the start of one matrix in a batch. A row's `chunk(column)` expands CHUNK weights to f32.
#pragma once
#include "elements.h"

template <int BITS>
struct StoredRow {
  // How far ahead of a row's reader to ask for memory. Rows usually follow one another. For wide
  // elements, which only wait for memory, a longer distance was measured to be slower.
  static constexpr i64 PREFETCH_BYTES = BITS >= 16 ? 512 : 2048;

  const u8* data;

  INLINE const u8* address(i64 column) const { return data + u64(column) * BITS / 8; }

  INLINE void prefetch(i64 column, i64 ahead = PREFETCH_BYTES) const {
    UNROLL for (int line = 0; line < CHUNK * BITS / 8; line += 64)
      __builtin_prefetch(address(column) + ahead + line);
  }
};

template <class E>
struct Dense {
  static constexpr int BITS = E::BITS;
  static constexpr bool HAS_TAILS = true;     // Whether a row may end within a chunk.
  static constexpr bool SCALES_SUMS = false;  // Whether a chunk is its `steps` times one `scale`.
  const u8* data;
  i64 stride;

  struct Row : StoredRow<BITS> {
    INLINE Chunk chunk(i64 column) const { return read<E, CHUNK>(this->data, column); }

    // The first `size` weights of a chunk, followed by zeros.
    INLINE Chunk tail(i64 column, i64 size) const {
      u8 copy[CHUNK * BITS / 8] = {};
      __builtin_memcpy(copy, this->address(column), size * BITS / 8);
      return read<E, CHUNK>(copy, 0);
    }
  };

  INLINE Row row(i64 offset, i64 index) const {
    return {{data + (offset + index * stride) * (BITS / 8)}};
  }
};

// The chunk at `column` of a row that ends at `end`, padded with zeros.
template <class W>
INLINE Chunk chunk_before(const typename W::Row& row, i64 column, i64 end) {
  if constexpr (W::HAS_TAILS) {
    if (column + CHUNK > end) return row.tail(column, end - column);
  }
  return row.chunk(column);
}

// Where the rows and the parameters of a compressed matrix are. CHUNK divides `length`.
struct Layout {
  i64 length, rows_per_block, blocks_per_row;

  INLINE i64 row(i64 offset, i64 index) const { return offset ? offset / length + index : index; }
  INLINE i64 first_block(i64 row) const {
    return (rows_per_block == 1 ? row : u32(row) / u32(rows_per_block)) * blocks_per_row;
  }
};

struct Absent;

// A parameter of each block of BLOCK columns, or of each whole row if BLOCK is 0. Returns N lanes
// that cover the COLUMNS columns from `column`.
template <class E, int BLOCK, int COLUMNS, int N>
INLINE Vector<f32, N> spread(const u8* data, i64 first, i64 column) {
  if constexpr (BLOCK == 0) {
    return at<E>(data, first);
  } else if constexpr (BLOCK % COLUMNS == 0) {
    return at<E>(data, first + u64(column) / BLOCK);
  } else {
    return repeat_each<N * BLOCK / COLUMNS>(
        read<E, COLUMNS / BLOCK>(data, first + u64(column) / BLOCK));
  }
}

// `(code - zero) * scale + bias`. `Zero` and `Bias` are `Absent` where they are all zeros.
template <class Code, class Scale, class Zero, class Bias, int BLOCK, bool TO_HALF>
struct Linear {
  static constexpr int BITS = Code::BITS;
  static constexpr bool HAS_TAILS = false;
  static constexpr bool SCALES_SUMS =
      !__is_same(Scale, Absent) && __is_same(Bias, Absent) && BLOCK % CHUNK == 0 && !TO_HALF;
  const u8 *codes, *scales, *zeros, *biases;
  Layout layout;

  struct Row : StoredRow<BITS> {
    const u8 *scales, *zeros, *biases;
    i64 first;

    template <class E, int COLUMNS = CHUNK, int N = CHUNK>
    INLINE auto each(const u8* data, i64 column) const {
      return spread<E, BLOCK, COLUMNS, N>(data, first, column);
    }

    INLINE Chunk less_zero(Chunk codes, i64 column) const {
      if constexpr (!__is_same(Zero, Absent)) codes -= each<Zero>(zeros, column);
      return codes;
    }

    INLINE Chunk steps(i64 column) const {
      return less_zero(read<Code, CHUNK>(this->data, column), column);
    }

    INLINE Vector<f32, LANES> scale(i64 column) const {
      return each<Scale, CHUNK, LANES>(scales, column);
    }

    INLINE Chunk chunk(i64 column) const {
      Chunk w = steps(column);
      if constexpr (!__is_same(Scale, Absent)) w *= each<Scale>(scales, column);
      if constexpr (!__is_same(Bias, Absent)) w += each<Bias>(biases, column);
      return TO_HALF ? convert<f32>(convert<f16>(w)) : w;
    }
  };

  INLINE Row row(i64 offset, i64 index) const {
    i64 row = layout.row(offset, index);
    return {
        {codes + row * (layout.length / 8 * BITS)}, scales, zeros, biases, layout.first_block(row)};
  }
};

// `table[code]`, with one table for each group of rows. Up to 6 bits, the table stays in registers
// as planes of 16 bytes, one for each byte of an entry, and a byte shuffle looks a plane up.
template <int BIT_COUNT, class Entry>
struct Palette {
  static constexpr int BITS = BIT_COUNT, ENTRIES = 1 << BITS, ENTRY_BYTES = Entry::BITS / 8;
  static constexpr int PARTS = BITS == 6 ? 4 : 1;
  static constexpr bool HAS_TAILS = false, SCALES_SUMS = false;
  const u8 *codes, *tables;
  Layout layout;

  struct Row : StoredRow<BITS> {
    const u8* table;
    Vector<u8, 16> planes[ENTRY_BYTES][PARTS];

    INLINE Bytes indices(i64 column) const {
      if constexpr (BITS == 4) {
        auto pairs = load<Vector<u8, 16>>(this->address(column));
        return interleave(pairs & 15, pairs >> 4);
      } else {
        return convert<u8>(raw<BITS, CHUNK>(this->address(column)) >> (32 - BITS));
      }
    }

    INLINE Bytes plane(int byte, Bytes index) const {
      if (PARTS == 1) return look_up(planes[byte][0], index);
      Bytes found = 0;
      UNROLL for (u8 i = 0; i < PARTS; ++i)
        found = index >> 4 == i ? look_up(planes[byte][i], index & 15) : found;
      return found;
    }

    INLINE Vector<u16, CHUNK> two_planes(int byte, Bytes index) const {
      return bit_cast<Vector<u16, CHUNK>>(interleave(plane(byte, index), plane(byte + 1, index)));
    }

    INLINE Chunk chunk(i64 column) const {
      if constexpr (BITS == 8) {
        Raw<CHUNK> entries;
        UNROLL for (int i = 0; i < CHUNK; ++i)
          entries[i] = raw<Entry::BITS, 1>(table + this->data[column + i] * ENTRY_BYTES)[0];
        return Entry::template decode<CHUNK>(entries);
      } else if constexpr (ENTRY_BYTES == 2) {
        return Entry::template decode<CHUNK>(convert<u32>(two_planes(0, indices(column))) << 16);
      } else {
        Bytes index = indices(column);
        return bit_cast<Chunk>(interleave(two_planes(0, index), two_planes(2, index)));
      }
    }
  };

  INLINE Row row(i64 offset, i64 index) const {
    i64 row = layout.row(offset, index);
    Row made{{codes + row * (layout.length / 8 * BITS)},
             tables + layout.first_block(row) * ENTRIES * ENTRY_BYTES};
    UNROLL for (int i = 0; i < PARTS && BITS < 8; ++i) {
      Vector<u8, 16 * ENTRY_BYTES> entries = 0;
      __builtin_memcpy(&entries, made.table + i * sizeof entries, min(ENTRIES, 16) * ENTRY_BYTES);
      if constexpr (ENTRY_BYTES == 2) {
        made.planes[0][i] = entries.even, made.planes[1][i] = entries.odd;
      } else {
        made.planes[0][i] = entries.even.even, made.planes[1][i] = entries.odd.even;
        made.planes[2][i] = entries.even.odd, made.planes[3][i] = entries.odd.odd;
      }
    }
    return made;
  }
};
