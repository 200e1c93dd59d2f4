// Storing and moving keys and values.
#pragma once

constexpr int PAGE_SLOTS = 64, MAX_DIM = 512;

// A page is [layer, head, key or value, slot, channel], in float32 if exact and otherwise in float16. If quantised, a
// slot has a byte for each channel, centred on 128, and then 16 bytes with a float16 scale for each 32 channels.
struct Pages {
  int layer, heads;
  int dim, padded;  // channels of a head, and as stored
  int exact, quantised;

  DEVICE int query_bytes() const { return padded * (exact ? 4 : 2); }
  DEVICE int slot_bytes() const { return quantised ? padded + 16 : query_bytes(); }
  DEVICE int value_offset() const { return PAGE_SLOTS * slot_bytes(); }

  DEVICE u64 key_offset(int head, int slot) const { return (u64(layer * heads + head) * 2 * PAGE_SLOTS + slot % PAGE_SLOTS) * slot_bytes(); }
  DEVICE char* key(char* const* table, int head, int slot) const { return table[slot / PAGE_SLOTS] + key_offset(head, slot); }
};

// Starts to copy a warp's ROWS quantised slots, each from its lane's source. A slot's pieces of 16 levels go to every
// second place of its row of float16, which at(row, col) finds, and its scales to the first place between them.
template <int ROWS, int COLS, class At>
DEVICE void load_levels(const Pages& pages, const char* source, const char* readable, At at) {
  constexpr int LANES = COLS / 16;  // for a row
  const int col = lane() % LANES * 16;
#pragma unroll 2
  for (int row = lane() / LANES; row < ROWS; row += 32 / LANES) {
    const char* from = reinterpret_cast<const char*>(__shfl_sync(WARP, u64(source), row));
    const bool wanted = from && col < pages.padded;
    copy_async(at(row, col), wanted ? from + col : readable, wanted);
  }
  if (lane() < ROWS) copy_async(at(lane(), 8), source ? source + pages.padded : readable, source);
}

// Makes those rows float16, once the copies have landed. A lane takes a row, or half of one.
template <int ROWS, int COLS, class At>
DEVICE void widen_levels(const Pages& pages, At at) {
  constexpr unsigned ONE = 0x3c00 * PAIR, MINUS_1152 = 0xe480 * PAIR;  // A byte in the mantissa of 1024 adds to it.
  constexpr int MINE = COLS * ROWS / 32, TOGETHER = MINE < 64 ? 2 : 4;
  const int row = lane() % ROWS, start = lane() / ROWS * MINE;
  unsigned scales[MINE / 32];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < MINE / 32; i++) scales[i] = start + 32 * i < pages.padded ? reinterpret_cast<const u16*>(at(row, 8))[start / 32 + i] * PAIR : 0;
  __syncwarp();
#pragma unroll
  for (int first = 0; first < MINE / 16; first += TOGETHER) {
    Words<4> levels[TOGETHER];
#pragma unroll
    for (int i = 0; i < TOGETHER; i++) levels[i] = *reinterpret_cast<const Words<4>*>(at(row, start + 16 * (first + i)));
#pragma unroll
    for (int i = 0; i < 2 * TOGETHER; i++) {
      Words<4> values;
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const unsigned pair = __byte_perm(levels[i / 2].x[i % 2 * 2 + j / 2], 0x64, j % 2 ? 0x4342 : 0x4140);
        values.x[j] = fma_f16_pair(fma_f16_pair(pair, ONE, MINUS_1152), scales[(first + i / 2) / 2], 0);
      }
      *reinterpret_cast<Words<4>*>(at(row, start + 16 * first + 8 * i)) = values;
    }
  }
}

// Members named for a list are its offset in the Plan.
struct alignas(8) PlannedRow {
  int pages;
  int slot;            // −1 for padding
  int oldest, newest;  // positions in sight
  int first_part, parts;
};

// A Task is some rows' attention to a run of chunks, along one path of their tree.
struct alignas(16) Task {
  int rows, count;  // 0 for none
  int pages;
  int length;        // committed positions
  int direct, path;  // positions before direct are their own slots, and path lists the slots of the rest
  int oldest, newest;    // positions in the task
  int all_from, all_to;  // positions in sight of all its rows, unless hidden
  int hidden_from, hidden_to;
  int part;
  int opens;  // Its part is the first of a segment.
  int unused[2];
};

// A Plan is the host's table for one kind of attention in a pass. No kernel writes it.
struct Plan {
  const int* words;

  DEVICE Task task(int i) const { return reinterpret_cast<const Task*>(words)[-1 - i]; }
  DEVICE PlannedRow row(int i) const { return reinterpret_cast<const PlannedRow*>(words)[i]; }
  DEVICE char* const* pages(int offset) const { return reinterpret_cast<char* const*>(words + offset); }
  DEVICE int slot(const Task& t, int position) const { return position < t.direct ? position : words[t.path + position - t.direct]; }
};

struct Rotate {
  Plan plan;
  Pages pages;
  Sums q, k, v;
  View values;  // optional: takes v once it is summed
  Norm q_norm, k_norm, v_norm;
  View rotary;
  char* queries;  // [row, head, channel], in float32 if exact and otherwise in float16
  int query_heads, stored_heads;
  int per_warp;  // heads
  int unused;
};

constexpr int ROTATE_WARPS = 4;

// A Head is a lane's share of one: a quad from every 128 channels.
template <int N>
struct Head {
  Quad quads[N];

  static DEVICE int channel(int i) { return i / 4 * 128 + lane() * 4 + i % 4; }
  DEVICE float& operator[](int i) { return quads[i / 4].x[i % 4]; }

  template <bool WHOLE>
  DEVICE void load(const Sums& from, int head, int dim) {
    from.load<WHOLE>(quads, blockIdx.x, head * dim + channel(0), 128, dim - channel(0));
  }

  static DEVICE float limit(float x) { return fabsf(x) > 65504 ? copysignf(65504, x) : x; }

  // Eight lanes share a scale, which is NaN if a value is.
  DEVICE void store_levels(const Pages& pages, char* to) {
    constexpr float LARGEST_SCALE = 515.5f;  // 127 times the next float16 would overflow.
#pragma unroll
    for (int i = 0; i < N; i++) {
      unsigned bits = 0, levels = 0;
#pragma unroll
      for (int j = 0; j < 4; j++) bits = max(bits, __float_as_uint(fabsf(quads[i].x[j])));
      const float least = __uint_as_float(across_lanes<8>(bits, Larger())) * (1.0f / 127);
      const u16 scale = to_f16_pair(least > LARGEST_SCALE ? LARGEST_SCALE : least, 0);
      const float inverse = scale ? 1 / from_f16(scale) : 0;
#pragma unroll
      for (int j = 0; j < 4; j++) levels |= unsigned(fminf(fmaxf(rintf(quads[i].x[j] * inverse), -127), 127) + 128) << 8 * j;
      if (channel(4 * i) >= pages.padded) continue;
      reinterpret_cast<unsigned*>(to)[channel(4 * i) / 4] = levels;
      if (lane() % 8 == 0) reinterpret_cast<u16*>(to + pages.padded)[channel(4 * i) / 32] = scale;
    }
  }

  DEVICE void store(const Pages& pages, char* to, bool quantised) {
    if (quantised) return store_levels(pages, to);
#pragma unroll
    for (int i = 0; i < N; i++) {
      const float* x = quads[i].x;
      if (channel(4 * i) >= pages.padded) continue;
      if (pages.exact) reinterpret_cast<Quad*>(to)[channel(4 * i) / 4] = quads[i];
      else reinterpret_cast<u64*>(to)[channel(4 * i) / 4] = to_f16_pair(limit(x[0]), limit(x[1])) | u64(to_f16_pair(limit(x[2]), limit(x[3]))) << 32;
    }
  }
};

template <int N>
DEVICE void norm_head(Head<N>& x, const Norm& norm, int dim) {
  Head<N> weights;
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 4 * N; i++) {
    weights[i] = norm.weight && x.channel(i) < dim ? norm.weight[x.channel(i)] : 1;
    squares = fmaf(x[i], x[i], squares);
  }
  const float scale = norm.weight ? norm.scale(across_lanes(squares, Add())) : 1;
#pragma unroll
  for (int i = 0; i < 4 * N; i++) x[i] = x[i] * scale * weights[i];
}

// Tensor cores multiply a masked value by zero, so stored values must be finite. One that is not becomes zero,
// and the result is a NaN for its key, through which it reaches just the rows that see it.
template <int N>
DEVICE float store_values(const Rotate& a, Head<N>& v, char* to, int head) {
  float poison = 0;
#pragma unroll
  for (int i = 0; i < N; i++)
    if (a.values.data) v.quads[i].store(a.values.row(blockIdx.x) + head * a.pages.dim + v.channel(4 * i), a.pages.dim - v.channel(4 * i));
  if (N > 1 && a.v_norm.weight) norm_head(v, a.v_norm, a.pages.dim);
#pragma unroll
  for (int i = 0; i < 4 * N; i++)
    if (v[i] - v[i] != 0) v[i] = 0, poison = NOT_A_NUMBER;
  v.store(a.pages, to, a.pages.quantised);
  return poison;
}

// Norms and rotates a head. Its lanes find their partners in normed.
template <int N>
DEVICE void norm_and_rotate(Head<N>& x, const Norm& norm, Head<N>& cosines, Head<N>& sines, int pairs, int dim, float* normed) {
  norm_head(x, norm, dim);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4 * N; i++) normed[x.channel(i)] = x[i];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4 * N; i++) {
    const int channel = x.channel(i);
    if (channel < 2 * pairs) x[i] = x[i] * cosines[i] + (channel < pairs ? -normed[channel + pairs] : normed[channel - pairs]) * sines[i];
  }
}

// A warp stores some heads of a row's queries, or of its keys and values.
template <int N, bool WHOLE>
DEVICE void rotate_heads(const Rotate& a, float* normed) {
  release_next();
  const PlannedRow row = a.plan.row(blockIdx.x);
  const int first = thread_in_row() / 32 * a.per_warp, pairs = a.rotary.cols / 2, dim = a.pages.dim;
  const float* norm_weight = (first < a.query_heads ? a.q_norm : a.k_norm).weight;
  if (norm_weight && lane() * 32 < dim) prefetch_line(norm_weight + lane() * 32);
  char* keys = row.slot < 0 ? nullptr : a.pages.key(a.plan.pages(row.pages), 0, row.slot);
  await_previous();
  if (!keys) return;

  Head<N> x, v, cosines, sines;
#pragma unroll
  for (int i = 0; i < 4 * N; i++) {
    const int pair = x.channel(i) < pairs ? x.channel(i) : x.channel(i) - pairs;
    cosines[i] = pair < pairs ? a.rotary.row(blockIdx.x)[pair] : 0;
    sines[i] = pair < pairs ? a.rotary.row(blockIdx.x)[pairs + pair] : 0;
  }
  for (int head = first; head < min(first + a.per_warp, a.query_heads + a.stored_heads); head++) {
    const int key_head = head - a.query_heads;
    const bool query = key_head < 0;
    char* to = query ? a.queries + (u64(blockIdx.x) * a.query_heads + head) * a.pages.query_bytes() : keys + key_head * 2 * a.pages.value_offset();
    x.template load<WHOLE>(query ? a.q : a.k, query ? head : key_head, dim);
    if (!query) v.template load<WHOLE>(a.v, key_head, dim);
    norm_and_rotate(x, query ? a.q_norm : a.k_norm, cosines, sines, pairs, dim, normed);
    const float poison = query ? 0 : store_values(a, v, to + a.pages.value_offset(), key_head);
#pragma unroll
    for (int i = 0; i < 4 * N; i++) x[i] = x.channel(i) < dim ? x[i] + poison : 0;
    x.store(a.pages, to, a.pages.quantised && !query);
  }
}

KERNEL(rotate, Rotate, ROTATE_WARPS * 32, 8) {
  __shared__ float normed[ROTATE_WARPS][128];
  rotate_heads<1, true>(a, normed[warp()]);
}

KERNEL(rotate256, Rotate, ROTATE_WARPS * 32, 4) {
  __shared__ float normed[ROTATE_WARPS][256];
  rotate_heads<2, true>(a, normed[warp()]);
}

// For wider heads, and for any that cannot be loaded by quads.
KERNEL(rotate_any, Rotate, ROTATE_WARPS * 32, 2) {
  __shared__ float normed[ROTATE_WARPS][MAX_DIM];
  rotate_heads<MAX_DIM / 128, false>(a, normed[warp()]);
}

constexpr int MAX_MOVES = 16;

struct Moves {
  char *to[MAX_MOVES], *from[MAX_MOVES];  // a slot's key in the first layer and head
  int count, slot_bytes;
};

// A thread makes every move for its own bytes, so moves take effect in order.
KERNEL(move_slots, Moves, MAX_DIM * sizeof(float) / sizeof(float4), 1) {
  begin();
  const u64 offset = u64(blockIdx.x) * PAGE_SLOTS * a.slot_bytes + threadIdx.x * sizeof(float4);
  for (int i = 0; i < a.count; i++) *reinterpret_cast<float4*>(a.to[i] + offset) = *reinterpret_cast<float4*>(a.from[i] + offset);
}
