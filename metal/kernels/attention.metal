// Attention over paged keys and values.
//
// A simdgroup takes a row, a quad of query heads that share their keys, and every 16th page of positions. It
// goes through those in tiles of 32 with a running softmax, and a second kernel merges the 16 splits in order.
// Tiles and splits are fixed by absolute position, so a row's sum is the same in any pass.

#define PAGE_SLOTS 64
#define SPLITS 16
#define QUAD 4

// For each layer and head, a page has keys as [channel / 4, slot, 4], so that lanes on adjacent slots read
// adjacent memory, and then values as [slot, channel].
struct KVLayout {
  int heads, dim;
  int padded;  // to a multiple of 4
};

inline int key_offset(constant KVLayout& l, int layer_head, int slot, int c) {
  return layer_head * 2 * PAGE_SLOTS * l.padded + (c / 4 * PAGE_SLOTS + slot % PAGE_SLOTS) * 4 + c % 4;
}

inline int value_offset(constant KVLayout& l, int layer_head, int slot, int c) {
  return ((layer_head * 2 + 1) * PAGE_SLOTS + slot % PAGE_SLOTS) * l.padded + c;
}

struct Attention {
  Pass pass;
  View out, q, k, v, rotary;
  Norm q_norm, k_norm, v_norm;
  const device float* sinks;  // optional
  device float4* queries;   // [row, quad, channel], ready for use
  device float4* partials;  // [row, quad, split]: the top score, the softmax's mass, and a sum for each channel
  KVLayout layout;
  int layer;
  int group, quads;  // query heads and quads for each head of keys
  int window, bidirectional, splits;
  float scale;  // 0 for the usual one
};

inline long quad_index(constant Attention& a, int row, int quad) { return long(row) * a.layout.heads * a.quads + quad; }
inline int quad_of(constant Attention& a, int head) { return head / a.group * a.quads + head % a.group / QUAD; }

inline device float4* partial_of(constant Attention& a, int row, int quad, int split) {
  return a.partials + (quad_index(a, row, quad) * a.splits + split) * (2 + a.layout.padded);
}

inline float head_scale(constant Norm& norm, const device float* x, int lane) {
  return norm.weight != nullptr ? norm_scale(norm, simd_squares(x, norm.size, lane)) : 1.0f;
}

inline float normed(constant Norm& norm, const device float* x, float scale, int c) {
  return norm.weight != nullptr ? x[c] * scale * norm.weight[c] : x[c];
}

inline float rotated(constant Attention& a, constant Norm& norm, int row, const device float* x, float scale, int c) {
  const int pairs = a.rotary.cols / 2;
  if (c >= a.layout.dim) return 0.0f;
  if (c >= 2 * pairs) return normed(norm, x, scale, c);
  const device float* angle = row_of(a.rotary, row) + c % pairs;
  const float partner = c < pairs ? -normed(norm, x, scale, c + pairs) : normed(norm, x, scale, c - pairs);
  return fma(normed(norm, x, scale, c), angle[0], partner * angle[pairs]);
}

// One infinite key or value would spoil every row that sees it. A NaN stays a NaN.
template <typename T>
inline float saturated(float x) {
  const float most = 65504.0f;
  return sizeof(T) == 2 && fabs(x) > most ? (x < 0.0f ? -most : most) : x;
}

// A simdgroup takes a head of keys and values, or after those one of queries.
template <typename T>
inline void prepare_head(constant Attention& a, Place at) {
  const int dim = a.layout.dim, query = at.simd - a.layout.heads;
  if (query >= a.layout.heads * a.group) return;
  if (query >= 0) {
    const device float* q = row_of(a.q, at.item) + query * dim;
    const float scale = head_scale(a.q_norm, q, at.lane);
    device float* quad = reinterpret_cast<device float*>(a.queries + quad_index(a, at.item, quad_of(a, query)) * a.layout.padded);
    for (int c = at.lane; c < a.layout.padded; c += LANES) {
      quad[c * QUAD + query % a.group % QUAD] = rotated(a, a.q_norm, at.item, q, scale, c) * (a.scale != 0.0f ? a.scale : rsqrt(float(dim)));
    }
    return;
  }
  if (a.k.data == nullptr) return;
  const device Row& row = a.pass.rows[at.item];
  const device float* k = row_of(a.k, at.item) + at.simd * dim;
  const device float* v = row_of(a.v, at.item) + at.simd * dim;
  const float scale = head_scale(a.k_norm, k, at.lane), value_scale = head_scale(a.v_norm, v, at.lane);
  const int layer_head = a.layer * a.layout.heads + at.simd;
  device T* page = buffer_of<T>(a.pass, row.span, row.slot / PAGE_SLOTS);
  for (int c = at.lane; c < a.layout.padded; c += LANES) {
    page[key_offset(a.layout, layer_head, row.slot, c)] = T(saturated<T>(rotated(a, a.k_norm, at.item, k, scale, c)));
    page[value_offset(a.layout, layer_head, row.slot, c)] = T(saturated<T>(c < dim ? normed(a.v_norm, v, value_scale, c) : 0.0f));
  }
}
KERNEL(attention_prepare_32, Attention, prepare_head<float>)
KERNEL(attention_prepare_16, Attention, prepare_head<half>)

// Sight is the positions that a row sees.
struct Sight {
  int from, to, hidden_from, hidden_to;
};

inline bool sees(Sight s, int position) {
  return position >= s.from && position < s.to && (position < s.hidden_from || position >= s.hidden_to);
}

inline Sight sight_of(constant Attention& a, const device Row& row) {
  const device Span& span = a.pass.spans[row.span];
  const int from = a.window != 0 ? max(0, row.position - a.window + 1) : 0;
  return Sight{from, a.bidirectional != 0 ? span.length + span.rows : row.position + 1, span.hidden_from, span.hidden_to};
}

// A running softmax, with a component for each head of the quad. A lane has the sums of its own channels, in
// vectors of four.
template <int LANE_VECTORS>
struct Softmax {
  float4 top, mass;
  float4 sums[LANE_VECTORS * 4];
};

template <typename T>
inline float4 score_key(constant Attention& a, Place at, const device Row& row, int layer_head, int position) {
  const int slot = slot_of(a.pass, row, position);
  const device T* page = buffer_of<T>(a.pass, row.span, slot / PAGE_SLOTS);
  const device float4* q = a.queries + quad_index(a, at.item, at.simd) * a.layout.padded;
  float4 score = float4(0.0f);
  for (int c = 0; c < a.layout.padded; c += 4) {
    const float4 key = load4(page + key_offset(a.layout, layer_head, slot, c));
    UNROLL for (int i = 0; i < 4; i++) score = fma(q[c + i], float4(key[i]), score);
  }
  return score;
}

// Each lane scores a key, and then all lanes share each value's channels.
template <typename T, int LANE_VECTORS>
inline void attend_tile(constant Attention& a, Place at, Sight sight, int first, thread Softmax<LANE_VECTORS>& s) {
  const bool seen = sees(sight, first + at.lane);
  if (!simd_any(seen)) return;
  const device Row& row = a.pass.rows[at.item];
  const int layer_head = a.layer * a.layout.heads + at.simd / a.quads;
  const float4 score = seen ? score_key<T>(a, at, row, layer_head, first + at.lane) : float4(-INFINITY);
  const float4 top = fmax(s.top, simd_max(score)), fade = exp(s.top - top), share = exp(score - top);
  s.top = top;
  s.mass = fma(s.mass, fade, simd_sum(share));
  UNROLL for (int i = 0; i < LANE_VECTORS * 4; i++) s.sums[i] *= fade;

  for (int j = 0; j < LANES; j++) {
    if (!sees(sight, first + j)) continue;
    const float4 weight = simd_shuffle(share, ushort(j));
    const int slot = slot_of(a.pass, row, first + j);
    const device T* values = buffer_of<T>(a.pass, row.span, slot / PAGE_SLOTS) + value_offset(a.layout, layer_head, slot, 0);
    UNROLL for (int v = 0; v < LANE_VECTORS; v++) {
      const int c = (v * LANES + at.lane) * 4;
      if (c >= a.layout.padded) continue;
      const float4 value = load4(values + c);
      UNROLL for (int i = 0; i < 4; i++) s.sums[v * 4 + i] = fma(weight, float4(value[i]), s.sums[v * 4 + i]);
    }
  }
}

template <typename T, int LANE_VECTORS>
inline void attend_split(constant Attention& a, Place at) {
  if (at.simd >= a.layout.heads * a.quads) return;
  const Sight sight = sight_of(a, a.pass.rows[at.item]);
  Softmax<LANE_VECTORS> s;
  s.top = float4(-INFINITY);
  s.mass = float4(0.0f);
  UNROLL for (int i = 0; i < LANE_VECTORS * 4; i++) s.sums[i] = float4(0.0f);
  for (int page = sight.from / PAGE_SLOTS / SPLITS * SPLITS + at.part; page * PAGE_SLOTS < sight.to; page += SPLITS) {
    for (int tile = 0; tile < PAGE_SLOTS; tile += LANES) attend_tile<T, LANE_VECTORS>(a, at, sight, page * PAGE_SLOTS + tile, s);
  }

  device float4* partial = partial_of(a, at.item, at.simd, at.part);
  if (at.lane < 2) partial[at.lane] = at.lane == 0 ? s.top : s.mass;
  UNROLL for (int i = 0; i < LANE_VECTORS * 4; i++) {
    const int c = (i / 4 * LANES + at.lane) * 4 + i % 4;
    if (c < a.layout.padded) partial[2 + c] = s.sums[i];
  }
}
KERNEL(attention_split_32, Attention, attend_split<float, 2>)
KERNEL(attention_split_16, Attention, attend_split<half, 2>)
KERNEL(attention_wide_split_32, Attention, attend_split<float, 4>)
KERNEL(attention_wide_split_16, Attention, attend_split<half, 4>)

// A thread takes a column of the result. It skips empty splits, since their number depends on the other rows.
inline void merge_splits(constant Attention& a, Place at) {
  if (at.index >= a.out.cols) return;
  const int head = at.index / a.layout.dim, quad = quad_of(a, head), component = head % a.group % QUAD;
  float top = -INFINITY, mass = 0.0f, sum = 0.0f;
  for (int split = 0; split < a.splits; split++) {
    top = fmax(top, reinterpret_cast<device float*>(partial_of(a, at.item, quad, split))[component]);
  }
  for (int split = 0; split < a.splits; split++) {
    const device float* partial = reinterpret_cast<device float*>(partial_of(a, at.item, quad, split)) + component;
    if (partial[QUAD] == 0.0f) continue;
    const float fade = exp(partial[0] - top);
    mass = fma(partial[QUAD], fade, mass);
    sum = fma(partial[(2 + at.index % a.layout.dim) * QUAD], fade, sum);
  }
  if (a.sinks != nullptr) mass += exp(a.sinks[head] - top);
  row_of(a.out, at.item)[at.index] = sum / mass;
}
KERNEL(attention_merge, Attention, merge_splits)

struct Move {
  device uchar* to_page;
  const device uchar* from_page;
  KVLayout layout;
  int to, from;
};

// An item is a head of a layer.
template <typename T>
inline void move_channel(constant Move& a, Place at) {
  if (at.index >= a.layout.padded) return;
  device T* to = reinterpret_cast<device T*>(a.to_page);
  const device T* from = reinterpret_cast<const device T*>(a.from_page);
  to[key_offset(a.layout, at.item, a.to, at.index)] = from[key_offset(a.layout, at.item, a.from, at.index)];
  to[value_offset(a.layout, at.item, a.to, at.index)] = from[value_offset(a.layout, at.item, a.from, at.index)];
}
KERNEL(move_kv_32, Move, move_channel<uint>)
KERNEL(move_kv_16, Move, move_channel<ushort>)
