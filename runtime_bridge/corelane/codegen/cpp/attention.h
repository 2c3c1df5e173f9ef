// Scaled dot-product attention, a block of queries at a time, so that the scores stay in cache.
#pragma once
#include "functions.h"
#include "microkernels.h"
#include "reductions.h"
#include "run.h"

// A tensor of (batch, heads, tokens, features). Its rows are its tokens, except in a cache that has
// its tokens last.
template <class T>
struct Heads {
  T* data;
  i64 batch_stride, head_stride, row_stride;

  INLINE i64 offset(i64 batch, i64 head) const { return batch * batch_stride + head * head_stride; }
  INLINE Rows<T> of(i64 batch, i64 head) const { return {data + offset(batch, head), row_stride}; }
  template <class E>
  INLINE Matrix<Dense<E>> matrix(i64 batch, i64 head) const {
    return {{data, row_stride}, offset(batch, head)};
  }
};

struct Attention {
  i64 batch, heads, key_heads, queries, keys, width, value_width;
  Heads<const f32> query;
  Heads<const u8> key, value;  // Their strides count elements, too.
  Heads<const f32> bias;       // Its data is null if there is none.
  const f32* sinks;            // Or null.
  Heads<f32> out;
  f32 scale;
  bool is_causal;
  i64 window;

  i64 key_head(i64 head) const { return head / (heads / key_heads); }

  void scale_query(i64 b, i64 head, i64 token, f32* scaled) const {
    const f32* given = query.of(b, head)[token];
    for (i64 i = 0; i < width; ++i) scaled[i] = given[i] * scale;
  }

  bool has_mask() const { return bias.data || is_causal || window; }

  // A function from a key to what the masks add to its score for this query.
  INLINE auto masks(i64 b, i64 head, i64 token) const {
    i64 own = token + keys - queries;
    i32 first = window ? max(own - window + 1, 0ll) : 0;
    i32 last = is_causal ? own : window ? min(own + window - 1, keys) : keys;
    const f32* given = bias.data ? bias.of(b, head)[token] : nullptr;
    return [=](i32 i) { return (given ? given[i] : 0) + (i < first || i > last ? -INF : 0); };
  }

  // Turn a query's first `size` scores into weights. Returns whether it sees any key.
  // The row has room for whole chunks.
  NOINLINE bool to_weights(i64 b, i64 head, i64 token, f32* __restrict scores, i32 size) const {
    i32 visible = !has_mask();
    if (has_mask()) {
      auto added = masks(b, head, token);
      for (i32 i = 0; i < size; ++i) visible += added(i) != -INF, scores[i] += added(i);
    }
    const i64 padded = round_up(size, CHUNK);
    for (i64 i = size; i < padded; ++i) scores[i] = -INF;
    Chunk peaks = sinks ? sinks[head] : -INF, totals = 0;
    for (i64 i = 0; i < padded; i += CHUNK) peaks = max(peaks, load<Chunk>(scores + i));
    f32 peak = largest(peaks);
    for (i64 i = 0; i < padded; i += CHUNK) {
      Chunk weights = exp_of_negative(load<Chunk>(scores + i) - peak);
      store(scores + i, weights);
      totals += weights;
    }
    f32 share = 1 / (sum(totals) + (sinks ? exp_of_negative(sinks[head] - peak) : 0));
    for (i64 i = 0; i < padded; i += CHUNK) store(scores + i, load<Chunk>(scores + i) * share);
    return visible;
  }

  // One past the last key that can have any weight, if no score is beyond `bound`.
  NOINLINE i32 end_of_keys(i64 b, i64 head, i64 token, f32 bound) const {
    constexpr f32 NO_WEIGHT = 104;  // e to the minus this is 0 in f32.
    auto added = masks(b, head, token);
    f32 peak = extreme_of<1>(keys, -INF, added);
    f32 lowest = peak - __builtin_fabsf(peak) * 0x1p-20f - 2.5f * bound - NO_WEIGHT;
    i32 end = 0;
    for (i32 i = 0; i < i32(keys); ++i) end = max(end, added(i) < lowest ? 0 : i + 1);
    return end;
  }

  void write(i64 b, i64 head, i64 token, const f32* sums, bool sees_a_key) const {
    f32* to = out.of(b, head)[token];
    for (i64 i = 0; i < value_width; ++i) to[i] = sees_a_key ? sums[i] : 0;
  }
};

// One thread's memory for a block of queries.
struct QueryBlock {
  Output queries, scores, sums;

  static i64 floats(const Attention& a, i64 rows) {
    return count(
        rows, round_up(a.width, CHUNK) + round_up(a.keys, CHUNK) + round_up(a.value_width, CHUNK));
  }

  QueryBlock(const Attention& a, i64 rows, f32* memory)
      : queries{memory, round_up(a.width, CHUNK)},
        scores{queries[rows], round_up(a.keys, CHUNK)},
        sums{scores[rows], round_up(a.value_width, CHUNK)} {}
};

// Reads the keys and the values where they are, as a decode step must.
template <class Key, Stored KEYS, class Value, Stored VALUES>
NOINLINE void attend_few_queries(Run& run, const Attention& a) {
  Scratch<f32> memory(run, count(run.threads, QueryBlock::floats(a, 1)));
  if (!memory) return;
  f64 cost = 0.1 * a.keys * (a.width + a.value_width);
  run.parallel(a.batch * a.heads * a.queries, cost, [&](i64 item, i64 end, i64 thread) {
    QueryBlock block(a, 1, memory + thread * QueryBlock::floats(a, 1));
    for (; item < end; ++item) {
      i64 token = item % a.queries, head = item / a.queries % a.heads,
          b = item / a.queries / a.heads;
      a.scale_query(b, head, token, block.queries[0]);
      multiply_rows<1, KEYS>(block.queries, a.key.matrix<Key>(b, a.key_head(head)), 0, a.keys,
                             a.width, block.scores);
      bool sees_a_key = a.to_weights(b, head, token, block.scores[0], a.keys);
      multiply_rows<1, VALUES>(block.scores, a.value.matrix<Value>(b, a.key_head(head)), 0,
                               a.value_width, a.keys, block.sums);
      a.write(b, head, token, block.sums[0], sees_a_key);
    }
  });
}

// The largest magnitude in a matrix, or NaN.
template <class W>
NOINLINE f32 largest_magnitude(Matrix<W> w, i64 rows, i64 length) {
  Vector<i32, CHUNK> peaks = 0;
  for (i64 j = 0; j < rows; ++j) {
    auto row = w.row(j);
    for (i64 k = 0; k < length; k += CHUNK) {
      row.prefetch(k);
      peaks = max(peaks, magnitude_bits(chunk_before<W>(row, k, length)));
    }
  }
  return bit_cast<f32>(largest(peaks));
}

// For each query, how many of the first keys it must be given. A masked key can be left out only
// if its weight is sure to be 0, and its value is finite: otherwise the result may depend on it.
template <class Key, Stored KEYS, class Value, Stored VALUES>
void count_needed_keys(const Attention& a, i64 b, i64 key_head, i32* counts) {
  i64 group = a.heads / a.key_heads;
  f32 bound = INF;
  if (a.has_mask()) {
    auto keys = a.key.matrix<Key>(b, key_head);
    auto values = a.value.matrix<Value>(b, key_head);
    f32 key = KEYS == Stored::BY_OUTPUT ? largest_magnitude(keys, a.keys, a.width)
                                        : largest_magnitude(keys, a.width, a.keys);
    f32 value = VALUES == Stored::BY_INPUT ? largest_magnitude(values, a.keys, a.value_width)
                                           : largest_magnitude(values, a.value_width, a.keys);
    if (value < INF) bound = key * __builtin_fabsf(a.scale);
  }
  for (i64 head = key_head * group; head < (key_head + 1) * group; ++head) {
    for (i64 token = 0; token < a.queries; ++token) {
      const f32* query = a.query.of(b, head)[token];
      f32 own = bound < INF ? bound * sum_of<f32>(
                                          a.width, [&](i64 i) { return __builtin_fabsf(query[i]); })
                            : INF;
      counts[(b * a.heads + head) * a.queries + token] =
          own < 1e30f ? a.end_of_keys(b, head, token, own) : a.keys;
    }
  }
}

template <class Key, Stored KEYS, class Value, Stored VALUES>
NOINLINE void attend_many_queries(Run& run, const Attention& a) {
  constexpr i64 BLOCK = 4 * STRIP;
  i64 key_floats = round_up(a.keys, PANEL) * a.width,
      head_floats = key_floats + round_up(a.value_width, PANEL) * a.keys;
  Scratch<f32> packed(run, count(a.batch, a.key_heads, head_floats));
  Scratch<f32> memory(run, count(run.threads, QueryBlock::floats(a, BLOCK)));
  Scratch<i32> needed(run, count(a.batch, a.heads, a.queries)),
      packed_keys(run, count(a.batch, a.key_heads));
  if (!packed || !memory || !needed || !packed_keys) return;
  auto most_needed = [&](i64 first, i64 size) {
    return extreme_of<1>(size, 0, [&](i64 i) { return needed[first + i]; });
  };
  run.parallel(a.batch * a.key_heads, 0.3 * head_floats, [&](i64 item, i64 end, i64) {
    for (i64 group = a.heads / a.key_heads * a.queries; item < end; ++item) {
      i64 b = item / a.key_heads, head = item % a.key_heads;
      count_needed_keys<Key, KEYS, Value, VALUES>(a, b, head, needed);
      i64 keys = packed_keys[item] = most_needed(item * group, group);
      pack<KEYS>(a.key.matrix<Key>(b, head), 0, keys, a.width, packed + item * head_floats);
      pack<VALUES>(a.value.matrix<Value>(b, head), 0, a.value_width, keys,
                   packed + item * head_floats + key_floats);
    }
  });
  i64 blocks = ceil_div(a.queries, BLOCK);
  run.parallel(a.batch * a.heads * blocks, 0.025 * min(BLOCK, a.queries) * head_floats,
               [&](i64 item, i64 end, i64 thread) {
                 QueryBlock block(a, BLOCK, memory + thread * QueryBlock::floats(a, BLOCK));
                 for (; item < end && !*run.is_cancelled; ++item) {
                   i64 first = item % blocks * BLOCK, head = item / blocks % a.heads,
                       b = item / blocks / a.heads;
                   i64 rows = min(BLOCK, a.queries - first),
                       keys = most_needed(item / blocks * a.queries + first, rows);
                   i64 shared = b * a.key_heads + a.key_head(head);
                   const f32* own = packed + shared * head_floats;
                   bool sees_a_key[BLOCK];
                   for (i64 i = 0; i < rows; ++i)
                     a.scale_query(b, head, first + i, block.queries[i]);
                   multiply_block(block.queries, rows, {own, a.width}, keys, a.width, block.scores);
                   for (i64 i = 0; i < rows; ++i)
                     sees_a_key[i] = a.to_weights(b, head, first + i, block.scores[i], keys);
                   multiply_block(block.scores, rows, {own + key_floats, packed_keys[shared]},
                                  a.value_width, keys, block.sums);
                   for (i64 i = 0; i < rows; ++i)
                     a.write(b, head, first + i, block.sums[i], sees_a_key[i]);
                 }
               });
}

// QUERIES is `a.queries` if that is static, and otherwise 0.
template <class Key, Stored KEYS, class Value, Stored VALUES, i64 QUERIES>
INLINE void attend(Run& run, const Attention& a) {
  if (!count(a.batch, a.heads, a.queries, a.value_width)) return;
  if ((QUERIES ? QUERIES : a.queries) <= 4) attend_few_queries<Key, KEYS, Value, VALUES>(run, a);
  else attend_many_queries<Key, KEYS, Value, VALUES>(run, a);
}
