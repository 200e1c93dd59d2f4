// Products with packed weights.
//
// A simdgroup takes a panel of four output channels and up to 16 rows, so it reads and decodes each weight once
// for all of them. Lane i sums the chunks i, i + 32, … of eight weights, in that order for every tile height.

#define PANEL 4
#define CHUNK 8
#define BLOCK_CHUNKS 4
#define TILE_FLOATS 4096  // of threadgroup memory
#define MAX_TILE_ROWS 16

// Rows are packed into words of 32 bits, lowest first, and a panel's four rows are interleaved word by word. So are
// their top bits and their terms. Levels of 8 and 4 bits are signed. COMPOSED levels are nibbles that index the table,
// or that have top bits and are centred on the middle level.
#define COMPOSED 0
struct Matrix {
  const device uint4* words;
  const device uint4* tops;
  const device half* terms;  // of each block: a scale, and then a minimum or the second half's scale if there is one
  const device int* order;   // optional: the column of input for each of an expert's columns
  int chunks, panels;        // of one expert
  int top_bits, minima, split, tabled;
  int table[16];
};

inline int4 composed_level(constant Matrix& m, uint4 nibble, uint4 tops, int i) {
  const int4 level = as_type<int4>(nibble | (tops >> uint(i * m.top_bits) & ((1u << m.top_bits) - 1u)) << 4u);
  if (m.tabled != 0) return int4{m.table[level.x], m.table[level.y], m.table[level.z], m.table[level.w]};
  return level - (8 << m.top_bits);
}

template <int BITS>
inline void decode_chunk(constant Matrix& m, int panel, int chunk, thread float4* weights) {
  const int bits = BITS == COMPOSED ? 4 : BITS, per_word = 32 / bits;
  const long index = long(panel) * m.chunks + chunk;
  const device uint4* words = m.words + index * (CHUNK / per_word);
  float4 scale = float4(1.0f), minimum = float4(0.0f);
  if (bits <= 8) {
    const device half* terms = m.terms + index / BLOCK_CHUNKS * (1 + m.minima + m.split) * PANEL;
    scale = load4(terms + m.split * (chunk % BLOCK_CHUNKS / 2) * PANEL);
    if (m.minima != 0) minimum = load4(terms + PANEL);
  }
  uint4 tops = uint4(0u);
  if (BITS == COMPOSED && m.top_bits > 0) {
    const long first = index * CHUNK * m.top_bits;
    tops = m.tops[first / 32] >> uint(first % 32);
  }
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const uint4 top = words[i / per_word] << uint(32 - bits * (i % per_word + 1));
    if (bits > 8) {
      weights[i] = as_type<float4>(top & (~0u << (32 - bits)));
    } else {
      const int4 level = BITS == COMPOSED ? composed_level(m, top >> 28u, tops, i) : as_type<int4>(top) >> (32 - bits);
      weights[i] = fma(scale, float4{float(level.x), float(level.y), float(level.z), float(level.w)}, minimum);
    }
  }
}

inline int input_column(constant Matrix& m, int expert, int cols, int col) {
  return m.order != nullptr ? m.order[long(expert) * cols + col] : col;
}

struct Embed {
  Matrix table;
  View out;
  const device int* tokens;
  int first, vocabulary;  // of this piece of the table
};

// A thread takes a chunk of a row.
template <int BITS>
inline void embed_chunk(constant Embed& a, Place at) {
  const int token = a.tokens[at.item] - a.first;
  if (at.index >= a.table.chunks || token < 0 || token >= a.vocabulary) return;
  float4 weights[CHUNK];
  decode_chunk<BITS>(a.table, token / PANEL, at.index, weights);
  UNROLL for (int i = 0; i < CHUNK; i++) {
    const int col = at.index * CHUNK + i;
    if (col < a.out.cols) row_of(a.out, at.item)[input_column(a.table, 0, a.out.cols, col)] = weights[i][token % PANEL];
  }
}

// A Batch is rows of `out` that chose one expert.
struct Batch {
  int expert, count;
  int rows[MAX_TILE_ROWS];
};

struct Product {
  Matrix weights;
  View out, in;
  const device float* bias;     // optional: a row for each expert
  const device Batch* batches;  // optional: one for each item; otherwise items are tiles of adjacent rows
  int rows;
  int fan_out;  // rows of `out` for each row of `in`
  int gated, add;
  Activation activation;
};

template <int ROWS>
inline int tile_row(constant Product& a, int item, int r) {
  return a.batches != nullptr ? a.batches[item].rows[r] : item * ROWS + r;
}

// A gated panel is two pairs of a gate and its up channel.
inline void finish_panel(constant Product& a, int row, int expert, int panel, float4 sums) {
  const int bias = expert * (a.out.cols << a.gated);
  device float* out = row_of(a.out, row);
  const int width = a.gated != 0 ? PANEL / 2 : PANEL;
  for (int i = 0; i < min(width, a.out.cols - panel * width); i++) {
    const int col = panel * width + i;
    float y = sums[a.gated != 0 ? 2 * i : i] + (a.bias != nullptr ? a.bias[bias + col] : 0.0f);
    if (a.gated != 0) y = activate(a.activation, y, sums[2 * i + 1] + (a.bias != nullptr ? a.bias[bias + a.out.cols + col] : 0.0f));
    out[col] = a.add != 0 ? out[col] + y : y;
  }
}

// Copies a slab of the tile's rows to threadgroup memory, where all its panels read them. Padding is zero.
template <int ROWS>
inline void stage_slab(constant Product& a, threadgroup float* tile, Place at, int expert, int count, int first, int size) {
  for (int r = 0; r < count; r++) {
    const device float* x = row_of(a.in, tile_row<ROWS>(a, at.item, r) / a.fan_out);
    for (int i = at.member; i < size; i += at.members) {
      tile[r * (TILE_FLOATS / ROWS) + i] = first + i < a.in.cols ? x[input_column(a.weights, expert, a.in.cols, first + i)] : 0.0f;
    }
  }
}

template <int BITS, int ROWS>
inline void multiply_tile(constant Product& a, threadgroup float* tile, Place at) {
  const int count = a.batches != nullptr ? a.batches[at.item].count : min(ROWS, a.rows - at.item * ROWS);
  if (count == 0) return;
  const int expert = a.batches != nullptr ? a.batches[at.item].expert : 0, panel = expert * a.weights.panels + at.simd;
  const bool busy = at.simd < a.weights.panels;
  const int slab_chunks = TILE_FLOATS / ROWS / CHUNK;

  float4 sums[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) sums[r] = float4(0.0f);
  for (int first = 0; first < a.weights.chunks; first += slab_chunks) {
    const int chunks = min(slab_chunks, a.weights.chunks - first);
    if (first > 0) threadgroup_barrier(mem_flags::mem_threadgroup);  // the last slab is read
    stage_slab<ROWS>(a, tile, at, expert, count, first * CHUNK, chunks * CHUNK);
    threadgroup_barrier(mem_flags::mem_threadgroup);  // this slab is written
    for (int chunk = at.lane; busy && chunk < chunks; chunk += LANES) {
      float4 weights[CHUNK];
      decode_chunk<BITS>(a.weights, panel, first + chunk, weights);
      UNROLL for (int r = 0; r < ROWS; r++) {
        if (r >= count) continue;
        threadgroup float4* x = reinterpret_cast<threadgroup float4*>(tile) + 2 * (r * slab_chunks + chunk);
        const float4 low = x[0], high = x[1];
        UNROLL for (int i = 0; i < CHUNK; i++) sums[r] = fma(weights[i], float4(i < 4 ? low[i % 4] : high[i % 4]), sums[r]);
      }
    }
  }
  if (!busy) return;

  float4 mine = float4(0.0f);  // lane r finishes row r
  UNROLL for (int r = 0; r < ROWS; r++) {
    if (r >= count) continue;
    const float4 total = simd_sum(sums[r]);
    if (at.lane == r) mine = total;
  }
  if (at.lane < count) finish_panel(a, tile_row<ROWS>(a, at.item, at.lane), expert, at.simd, mine);
}

#define MATRIX_KERNELS(BITS)                                          \
  KERNEL(embed_##BITS, Embed, embed_chunk<BITS>)                      \
  SHARING_KERNEL(product_##BITS##_1, Product, multiply_tile<BITS, 1>) \
  SHARING_KERNEL(product_##BITS##_4, Product, multiply_tile<BITS, 4>) \
  SHARING_KERNEL(product_##BITS##_8, Product, multiply_tile<BITS, 8>) \
  SHARING_KERNEL(product_##BITS##_16, Product, multiply_tile<BITS, 16>)

MATRIX_KERNELS(32)
MATRIX_KERNELS(16)
MATRIX_KERNELS(8)
MATRIX_KERNELS(4)
MATRIX_KERNELS(COMPOSED)
