// 4-bit weights for dot products, expanded by looking up each byte of their f32 values. That needs
// no conversion, and no shuffle crosses 128 bits. But a chunk comes out with its columns in another
// order, so the activations must be put in that order too.
#pragma once
#include "weights.h"

// The first or the second halves of each 128 bits of `x` and `y`, interleaved.
template <int HALF, class T, int N>
INLINE Vector<T, N> unpack(Vector<T, N> x, Vector<T, N> y) {
  constexpr int M = 16 / sizeof(T);
  return shuffle<N, [](int i) { return i / M * M + HALF * M / 2 + i % M / 2 + i % 2 * N; }>(x, y);
}

// 16 values, of which only the highest PLANES bytes are not zero.
template <int PLANES>
struct NibbleTable {
  Vector<u8, 16> planes[4];

  INLINE NibbleTable(Vector<f32, 16> values) {
    auto bytes = bit_cast<Vector<u8, 64>>(values);
    planes[0] = bytes.even.even, planes[1] = bytes.odd.even;
    planes[2] = bytes.even.odd, planes[3] = bytes.odd.odd;
  }

  // The column of a chunk that `expand` puts in this lane.
  static constexpr int column_in(int lane) {
    int vector = lane / 8, nibble = lane / 4 % 2, place = lane % 4;
    return 2 * (PLANES == 2 ? vector / 2 * 8 + 2 * place + vector % 2 : 4 * vector + place) + nibble;
  }

  INLINE Chunk expand(const u8* codes) const {
    auto given = load<Raw<4>>(codes);
    Bytes indices = bit_cast<Bytes>(join(given, given) >> Raw<8>{0, 0, 0, 0, 4, 4, 4, 4}) & 15;
    Bytes found[4] = {};
    UNROLL for (int i = 4 - PLANES; i < 4; ++i) found[i] = look_up(planes[i], indices);
    return bit_cast<Chunk>(join(half<0>(found), half<1>(found)));
  }

  template <int HALF>
  INLINE static Raw<16> half(const Bytes (&found)[4]) {
    auto low = bit_cast<Vector<u16, 16>>(unpack<HALF>(found[0], found[1])),
         high = bit_cast<Vector<u16, 16>>(unpack<HALF>(found[2], found[3]));
    if (PLANES == 2) return join(bit_cast<Raw<8>>(high) << 16, bit_cast<Raw<8>>(high) & 0xFFFF0000);
    return bit_cast<Raw<16>>(join(unpack<0>(low, high), unpack<1>(low, high)));
  }
};

// The same matrix, with the columns of each chunk in the order of its `Table`.
template <class W>
struct Shuffled {
  static constexpr bool IS_FASTER = false;
};

template <class Code, class Scale, class Zero, int BLOCK>
struct Shuffled<Linear<Code, Scale, Zero, Absent, BLOCK, false>>
    : Linear<Code, Scale, Zero, Absent, BLOCK, false> {
  using Plain = typename Shuffled::Linear;
  using Table = NibbleTable<2>;
  static constexpr bool IS_FASTER = Plain::BITS == 4 && Plain::SCALES_SUMS && LANES == 8;

  struct Row : Plain::Row {
    INLINE Chunk steps(i64 column) const {
      Table table(Code::template decode<16>(lanes_of<16, [](int i) { return u32(i) << 28; }>()));
      return this->less_zero(table.expand(this->address(column)), column);
    }
  };

  INLINE Row row(i64 offset, i64 index) const { return {Plain::row(offset, index)}; }
};

template <class Entry>
struct Shuffled<Palette<4, Entry>> : Palette<4, Entry> {
  using Table = NibbleTable<__is_same(Entry, BFloat16) ? 2 : __is_same(Entry, Float16) ? 3 : 4>;
  static constexpr bool IS_FASTER = LANES == 8;

  struct Row : StoredRow<4> {
    Table table;

    INLINE Chunk chunk(i64 column) const { return table.expand(address(column)); }
  };

  INLINE Row row(i64 offset, i64 index) const {
    auto plain = Shuffled::Palette::row(offset, index);
    return {{plain.data}, read<Entry, 16>(plain.table, 0)};
  }
};
