// Attention on tensor cores, in float16. Four warps share a chunk: each scores a quarter of its keys, and then
// sums a quarter of the channels of all its values. So even one row's few queries keep them all busy.
#pragma once

// A Sheet is rows of float16 in shared memory, swizzled so that eight rows of a column lie in different banks.
template <int COLS>
struct Sheet {
  char* memory;

  DEVICE char* at(int row, int col) const { return memory + 2 * (row * COLS + (col ^ (row & 7) << 3)); }
  DEVICE char* end(int rows) const { return memory + 2 * rows * COLS; }
  DEVICE auto warps_rows() const {
    return [*this](int row, int col) { return at(warp() * 32 + row, col); };
  }

  // These load 16×16 values as mma's first operand, or as two of its second.
  DEVICE void left(unsigned (&m)[4], int row, int col) const { load_matrices(m, at(row + lane() % 16, col + lane() / 16 * 8)); }
  DEVICE void right(unsigned (&m)[4], int row, int col) const { load_matrices_transposed(m, at(row + lane() % 16, col + lane() / 16 * 8)); }
  DEVICE void right_transposed(unsigned (&m)[4], int row, int col) const {
    load_matrices(m, at(row + lane() / 16 * 8 + lane() % 8, col + lane() / 8 % 2 * 8));
  }

  // Starts to copy this warp's 32 rows, each from its lane's source. Without one a row is zeros. Its columns
  // are the channels from first on, which must be 0 if they are quantised.
  DEVICE void load(const Attend& a, const char* source, int offset, int first = 0) const {
    if (a.pages.quantised) return load_levels<32, COLS>(a.pages, source ? source + offset : nullptr, a.queries, warps_rows());
    constexpr int LANES = COLS / 8;  // for a row
    const int col = lane() % LANES * 8;
#pragma unroll 4
    for (int row = lane() / LANES; row < 32; row += 32 / LANES) {
      const char* from = reinterpret_cast<const char*>(__shfl_sync(WARP, u64(source), row));
      const bool wanted = from && first + col < a.pages.padded;
      copy_async(at(warp() * 32 + row, col), wanted ? from + offset + 2 * (first + col) : a.queries, wanted);
    }
  }

  // Makes this warp's rows float16, once its copies have landed.
  DEVICE void finish(const Attend& a) const {
    if (a.pages.quantised) widen_levels<32, COLS>(a.pages, warps_rows());
  }
};

// A Block takes 16·TILES queries. A thread has a share of two in each tile, which are numbered h = 0 to 2·TILES.
template <int DIM, int TILES>
struct Block {
  static constexpr int QUERIES = 16 * TILES, CHANNELS = DIM / 4;
  static constexpr bool CRAMPED = DIM > 128;  // so values wait until the keys' memory is free

  Query* const queries = reinterpret_cast<Query*>(shared_memory());
  Quad* const peaks = reinterpret_cast<Quad*>(queries + QUERIES);  // each warp's, by query
  Sheet<DIM> q = {reinterpret_cast<char*>(peaks + QUERIES)};
  const Sheet<CHUNK> weights = {q.end(QUERIES)};
  const Sheet<DIM> keys = {weights.end(QUERIES)}, values = {CRAMPED ? keys.memory : keys.end(CHUNK)};

  float chunk_peaks[2 * TILES];
  Softmax totals[2 * TILES];
  float sums[TILES][CHANNELS / 2];

  static DEVICE int query(int h) { return h * 8 + lane() / 4; }

  DEVICE void load_queries(const Attend& a, int first = 0) {
#pragma unroll
    for (int i = threadIdx.x * 8; i < QUERIES * DIM; i += CHUNK * 8) {
      const bool wanted = first + i % DIM < a.pages.padded;
      copy_async(q.at(i / DIM, i % DIM), a.queries + u64(queries[i / DIM].source) * a.pages.query_bytes() + (wanted ? (first + i % DIM) * 2 : 0), wanted);
    }
  }

  DEVICE void open_segment() {
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) totals[h] = Softmax::empty();
#pragma unroll
    for (int i = 0; i < TILES * CHANNELS / 2; i++) sums[i / (CHANNELS / 2)][i % (CHANNELS / 2)] = 0;
  }

  DEVICE void score(float (&scores)[TILES][4][4]) const {
#pragma unroll
    for (int k = 0; k < DIM; k += 16) {
      unsigned key[2][4], left[4];
      keys.right_transposed(key[0], warp() * 32, k);
      keys.right_transposed(key[1], warp() * 32 + 16, k);
#pragma unroll
      for (int m = 0; m < TILES; m++) {
        q.left(left, m * 16, k);
#pragma unroll
        for (int n = 0; n < 4; n++) mma_f16(scores[m][n], left, key[n / 2][n % 2 * 2], key[n / 2][n % 2 * 2 + 1]);
      }
    }
  }

  DEVICE void mask(float (&scores)[TILES][4][4], const Task& t, int chunk) const {
    const int first = chunk * CHUNK + warp() * 32;
    if (seen_by_all(t, first, 32)) return;
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) {
      const Query mine = queries[query(h)];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        float& score = scores[h / 2][i / 2][h % 2 * 2 + i % 2];
        score = in_sight(t, mine.oldest, mine.newest, first + i / 2 * 8 + lane() % 4 * 2 + i % 2) ? score : MINUS_INFINITY;
      }
    }
  }

  // Turns the scores into weights, relative to each query's best in the whole chunk.
  DEVICE void weigh(const float (&scores)[TILES][4][4], float scale) {
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) {
      float largest = MINUS_INFINITY;
#pragma unroll
      for (int i = 0; i < 8; i++) largest = fmaxf(largest, scores[h / 2][i / 2][h % 2 * 2 + i % 2]);
      largest = across_lanes<4>(largest, Larger());
      if (lane() % 4 == 0) peaks[query(h)].x[warp()] = largest;
    }
    __syncthreads();
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) {
      const Quad all = peaks[query(h)];
      chunk_peaks[h] = fmaxf(fmaxf(all.x[0], all.x[1]), fmaxf(all.x[2], all.x[3])) * scale;
      const float reference = Softmax{chunk_peaks[h]}.reference();
#pragma unroll
      for (int n = 0; n < 4; n++) {
        const float* pair = scores[h / 2][n] + h % 2 * 2;
        *reinterpret_cast<unsigned*>(weights.at(query(h), warp() * 32 + n * 8) + lane() % 4 * 4) =
            to_f16_pair(fast_exp2(fmaf(pair[0], scale, -reference)), fast_exp2(fmaf(pair[1], scale, -reference)));
      }
    }
  }

  DEVICE void add_values() {
    constexpr unsigned ONES = 0x3c003c00;
    float later[TILES][CHANNELS / 8][4] = {}, masses[TILES][4] = {};
#pragma unroll
    for (int k = 0; k < CHUNK; k += 16) {
      unsigned value[CHANNELS / 16][4], left[4];
#pragma unroll
      for (int n = 0; n < CHANNELS / 16; n++) values.right(value[n], k, warp() * CHANNELS + n * 16);
#pragma unroll
      for (int m = 0; m < TILES; m++) {
        weights.left(left, m * 16, k);
        mma_f16(masses[m], left, ONES, ONES);
#pragma unroll
        for (int n = 0; n < CHANNELS / 8; n++) mma_f16(later[m][n], left, value[n / 2][n % 2 * 2], value[n / 2][n % 2 * 2 + 1]);
      }
    }
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) {
      const float2 factors = totals[h].fold({chunk_peaks[h], masses[h / 2][h % 2 * 2]});
#pragma unroll
      for (int i = 0; i < CHANNELS / 4; i++) {
        float& sum = sums[h / 2][i / 2 * 4 + h % 2 * 2 + i % 2];
        sum = Softmax::blend(factors, sum, later[h / 2][i / 2][h % 2 * 2 + i % 2]);
      }
    }
  }

  DEVICE void close_segment(const Attend& a, const Task& t, bool earlier) {
    const int first = warp() * CHANNELS + lane() % 4 * 2;
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) {
      const int part = queries[query(h)].part;
      if (part >= 0) totals[h] = store_segment(a, part, earlier, totals[h], sums[h / 2], h % 2, first);
    }
    if (earlier) __syncthreads();  // Every warp has read the old totals.
#pragma unroll
    for (int h = 0; h < 2 * TILES; h++) {
      const int part = queries[query(h)].part;
      if (part >= 0 && first == 0) a.totals[part] = Total::of(totals[h], t.opens);
    }
  }

  // Ends a group of copies. One that is needed at once is followed by an empty one, since waits skip the last.
  static DEVICE void close_copies(bool urgent) {
    close_copy_group();
    if (urgent) close_copy_group();
  }

  // The next keys are copied during a chunk's values, and the next values during the next keys.
  DEVICE void attend_chunk(const Attend& a, const Task& t, int chunk, const char* key, const char* next_key, bool more) {
    float scores[TILES][4][4] = {};
    score(scores);
    __syncwarp();
    if (CRAMPED) values.load(a, key, a.pages.value_offset());
    else if (more) keys.load(a, next_key, 0);
    close_copies(CRAMPED);
    mask(scores, t, chunk);
    weigh(scores, a.scale);
    await_all_but_last_copy_group();
    values.finish(a);
    __syncthreads();
    add_values();
    if (!more) return;
    __syncthreads();
    (CRAMPED ? keys : values).load(a, next_key, CRAMPED ? 0 : a.pages.value_offset());
    close_copies(CRAMPED);
    await_all_but_last_copy_group();
    keys.finish(a);
    __syncwarp();
  }

  // Committed positions are copied while the kernels before this one still run.
  DEVICE void attend(const Attend& a, const Task& t) {
    int chunk = first_chunk(t);
    const Query mine = Query::find(a, t, threadIdx.x);
    const char* key = find_key(a, t, t.oldest, t.newest, chunk * CHUNK + threadIdx.x);
    if ((chunk + 1) * CHUNK > t.length) await_previous();
    keys.load(a, key, 0);
    if (!CRAMPED) values.load(a, key, a.pages.value_offset());
    if (threadIdx.x < QUERIES) queries[threadIdx.x] = mine;
    __syncthreads();
    await_previous();
    load_queries(a);
    close_copies(true);
    await_all_but_last_copy_group();
    keys.finish(a);
    __syncthreads();
    for (bool more = true, earlier = false; more; earlier = true) {
      open_segment();
      for (const int segment = chunk / SEGMENT; more && chunk / SEGMENT == segment;) {
        const int next = unhidden(t, chunk + 1);
        const char* next_key = find_key(a, t, t.oldest, t.newest, next * CHUNK + threadIdx.x);
        attend_chunk(a, t, chunk, key, next_key, more = next * CHUNK <= t.newest);
        chunk = next, key = next_key;
      }
      close_segment(a, t, earlier);
    }
  }
};

template <int DIM, int TILES>
DEVICE void attend(const Attend& a) {
  release_next();
  const Task t = this_task(a);
  const int queries = t.count * (a.query_heads / a.pages.heads);
  if (TILES > 2 && queries > 32) Block<DIM, TILES>().attend(a, t);
  else if (queries > 16) Block<DIM, 2>().attend(a, t);
  else if (queries > 0) Block<DIM, 1>().attend(a, t);
}

KERNEL(attend64, Attend, CHUNK, 3) { attend<64, 4>(a); }
KERNEL(attend128, Attend, CHUNK, 2) { attend<128, 4>(a); }
KERNEL(attend256, Attend, CHUNK, 2) { attend<256, 2>(a); }
