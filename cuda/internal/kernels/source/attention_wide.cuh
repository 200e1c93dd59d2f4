// Attention for tasks of many queries and chunks. Each of eight warps takes 16 queries through whole chunks, so its
// weights stay in registers, and a key is copied once for all of them. The sums are those of attention_tiles.cuh,
// term for term.
#pragma once

constexpr int WIDE_QUERIES = 128, WIDE_STAGES = 3;

// A ChunkStage is a chunk's keys and then its values, in swizzled tiles of STEP channels.
template <int DIM>
struct ChunkStage {
  static constexpr int TILES = DIM / STEP, TILE_BYTES = CHUNK * STEP * 2, BYTES = 2 * TILES * TILE_BYTES;
  char* memory;

  DEVICE ChunkStage(int index) : memory(shared_memory() + index * BYTES) {}
  DEVICE char* keys(int tile) const { return memory + tile * TILE_BYTES; }
  DEVICE char* values(int tile) const { return keys(TILES + tile); }

  // Starts to copy this warp's 16 positions, each from its lane's key. Without one a position is zeros.
  DEVICE void load(const Attend& a, const char* key) const {
    constexpr int LANES = DIM / 8;  // for a position
    const int col = lane() % LANES * 8;
#pragma unroll
    for (int i = 0; i < 16; i += 32 / LANES) {
      const int row = i + lane() / LANES, offset = 2 * swizzle(warp() * 16 + row, col % STEP);
      const char* from = reinterpret_cast<const char*>(__shfl_sync(WARP, u64(key), row));
      const bool wanted = from && col < a.pages.padded;
      from = wanted ? from + 2 * col : a.queries;
      copy_async(keys(col / STEP) + offset, from, wanted);
      copy_async(values(col / STEP) + offset, from + (wanted ? a.pages.value_offset() : 0), wanted);
    }
  }

  // Starts scores = q · keysᵀ.
  DEVICE void score(float (&scores)[CHUNK / 2], unsigned (&q)[DIM / 16][4]) const {
#ifdef HOPPER
    open_products(scores, q);
    wgmma_f16<false>(scores, q[0], describe_tile(keys(0), 0));
#pragma unroll
    for (int k = 1; k < DIM / 16; k++) wgmma_f16<true>(scores, q[k], describe_tile(keys(k / 4), k % 4));
    close_products();
#else
#pragma unroll
    for (int i = 0; i < CHUNK / 2; i++) scores[i] = 0;
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) {
#pragma unroll
      for (int n = 0; n < CHUNK; n += 16) {
        unsigned key[4];
        load_matrices(key, keys(k / 4) + 2 * swizzle(n + lane() / 16 * 8 + lane() % 8, k % 4 * 16 + lane() / 8 % 2 * 8));
        mma_f16(scores + n / 2, q[k], key[0], key[1]);
        mma_f16(scores + n / 2 + 4, q[k], key[2], key[3]);
      }
    }
#endif
  }

  // Starts sums = weights · one tile of values.
  DEVICE void sum_values(float (&sums)[STEP / 2], unsigned (&weights)[CHUNK / 16][4], int tile) const {
#ifdef HOPPER
    open_products(sums, weights);
    wgmma_f16_transposed<false>(sums, weights[0], describe_rows(values(tile), 0));
#pragma unroll
    for (int k = 1; k < CHUNK / 16; k++) wgmma_f16_transposed<true>(sums, weights[k], describe_rows(values(tile), k));
    close_products();
#else
#pragma unroll
    for (int i = 0; i < STEP / 2; i++) sums[i] = 0;
#pragma unroll
    for (int k = 0; k < CHUNK / 16; k++) {
#pragma unroll
      for (int n = 0; n < STEP; n += 16) {
        unsigned value[4];
        load_matrices_transposed(value, values(tile) + 2 * swizzle(k * 16 + lane() % 16, n + lane() / 16 * 8));
        mma_f16(sums + n / 2, weights[k], value[0], value[1]);
        mma_f16(sums + n / 2 + 4, weights[k], value[2], value[3]);
      }
    }
#endif
  }
};

// A WideWarp's thread has a share of two queries, h = 0 and 1.
template <int DIM>
struct WideWarp {
  static constexpr int TILES = ChunkStage<DIM>::TILES;

  Query queries[2];
  unsigned q[DIM / 16][4];
  Softmax totals[2];
  float sums[DIM / 2];

  DEVICE void load_queries(const Attend& a) {
#pragma unroll
    for (int i = 0; i < DIM / 4; i++) {
      const int col = i / 2 * 8 + lane() % 4 * 2;
      const char* from = a.queries + u64(queries[i % 2].source) * a.pages.slot_bytes() + 2 * col;
      q[i / 4][i % 4] = col < a.pages.padded ? *reinterpret_cast<const unsigned*>(from) : 0;
    }
  }

  DEVICE void open_segment() {
    totals[0] = totals[1] = Softmax::empty();
#pragma unroll
    for (int i = 0; i < DIM / 2; i++) sums[i] = 0;
  }

  DEVICE void mask(float (&scores)[CHUNK / 2], const Task& t, int chunk) const {
    if (seen_by_all(t, chunk * CHUNK, CHUNK)) return;
#pragma unroll
    for (int i = 0; i < CHUNK / 2; i++) {
      const Query& mine = queries[i / 2 % 2];
      scores[i] = in_sight(t, mine.oldest, mine.newest, chunk * CHUNK + i / 4 * 8 + lane() % 4 * 2 + i % 2) ? scores[i] : MINUS_INFINITY;
    }
  }

  // Turns one query's scores into weights relative to its best, and returns that.
  static DEVICE float weigh(unsigned (&weights)[CHUNK / 16][4], const float (&scores)[CHUNK / 2], int h, float scale) {
    float largest[2] = {MINUS_INFINITY, MINUS_INFINITY};
#pragma unroll
    for (int i = 0; i < CHUNK / 4; i++) largest[i % 2] = fmaxf(largest[i % 2], scores[i / 2 * 4 + 2 * h + i % 2]);
    const float peak = across_lanes<4>(fmaxf(largest[0], largest[1]), Larger()) * scale, reference = Softmax{peak}.reference();
#pragma unroll
    for (int n = 0; n < CHUNK / 8; n++) {
      const float* pair = scores + 4 * n + 2 * h;
      weights[n / 2][n % 2 * 2 + h] = to_f16_pair(fast_exp2(fmaf(pair[0], scale, -reference)), fast_exp2(fmaf(pair[1], scale, -reference)));
    }
    return peak;
  }

  DEVICE void add_chunk(const Attend& a, const ChunkStage<DIM>& stage, const float (&scores)[CHUNK / 2]) {
    constexpr unsigned ONES = 0x3c003c00;
    unsigned weights[CHUNK / 16][4];
    const float peaks[2] = {weigh(weights, scores, 0, a.scale), weigh(weights, scores, 1, a.scale)};
    float masses[4] = {}, later[TILES][STEP / 2];
#pragma unroll
    for (int k = 0; k < CHUNK / 16; k++) mma_f16(masses, weights[k], ONES, ONES);
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) stage.sum_values(later[tile], weights, tile);
    const float2 factors[2] = {totals[0].fold({peaks[0], masses[0]}), totals[1].fold({peaks[1], masses[2]})};
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      if (tile + 1 < TILES) await_products<1>(later[tile]);
      else await_products<0>(later[tile]);
#pragma unroll
      for (int i = 0; i < STEP / 2; i++) sums[tile * STEP / 2 + i] = Softmax::blend(factors[i / 2 % 2], sums[tile * STEP / 2 + i], later[tile][i]);
    }
  }

  DEVICE void close_segment(const Attend& a, const Task& t, bool earlier) {
#pragma unroll
    for (int h = 0; h < 2; h++)
      if (queries[h].part >= 0) totals[h] = store_segment(a, queries[h].part, earlier, totals[h], sums, h, lane() % 4 * 2);
    __syncwarp();  // Every lane has read the old totals.
#pragma unroll
    for (int h = 0; h < 2; h++)
      if (queries[h].part >= 0 && lane() % 4 == 0) a.totals[queries[h].part] = Total::of(totals[h], t.opens);
  }
};

// A Prefetcher copies a task's chunks to the stages in turn, and looks each chunk's pages up one turn before.
// Nothing uses a page's address until then, so that nothing waits for its load.
template <int DIM>
struct Prefetcher {
  int chunk, stage, slot;
  const char* page;
  bool more;

  DEVICE Prefetcher(const Attend& a, const Task& t) : chunk(first_chunk(t)), stage(0), slot(0), more(true) { look_up(a, t); }

  DEVICE void look_up(const Attend& a, const Task& t) {
    const int position = chunk * CHUNK + warp() * 16 + lane() % 16;
    page = nullptr;
    if (!in_sight(t, t.oldest, t.newest, position)) return;
    slot = a.plan.slot(t, position);
    page = a.plan.pages(t.pages)[slot / PAGE_SLOTS];
  }

  DEVICE void advance(const Attend& a, const Task& t) {
    if (more) ChunkStage<DIM>(stage).load(a, page ? page + a.pages.key_offset(blockIdx.x, slot) : nullptr);
    close_copy_group();
    chunk = unhidden(t, chunk + 1), stage = (stage + 1) % WIDE_STAGES, more = chunk * CHUNK <= t.newest;
    look_up(a, t);
  }
};

template <int DIM>
DEVICE void attend_wide(const Attend& a) {
  release_next();
  const Task t = this_task(a);
  if (t.count == 0) return;
  WideWarp<DIM> mine;
  Prefetcher<DIM> ahead(a, t);
  int chunk = ahead.chunk, stage = 0;
#pragma unroll
  for (int h = 0; h < 2; h++) mine.queries[h] = Query::find(a, t, warp() * 16 + h * 8 + lane() / 4);
#pragma unroll 1
  for (int i = 1; i < WIDE_STAGES; i++) {
    if (ahead.more && (ahead.chunk + 1) * CHUNK > t.length) await_previous();  // Committed positions need not wait.
    ahead.advance(a, t);
  }
  await_previous();
  mine.load_queries(a);
  // A team without queries only copies.
  const bool idle = this_team() * 64 >= t.count * (a.query_heads / a.pages.heads);
  for (bool more = true, earlier = false; more; earlier = true) {
    mine.open_segment();
    for (const int segment = chunk / SEGMENT; more && chunk / SEGMENT == segment;) {
      await_all_but_last_copy_group();
      publish_copies();
      __syncthreads();
      if (idle) {
        ahead.advance(a, t);
      } else {
        float scores[CHUNK / 2];
        ChunkStage<DIM>(stage).score(scores, mine.q);
        ahead.advance(a, t);
        await_products<0>(scores);
        mine.mask(scores, t, chunk);
        mine.add_chunk(a, ChunkStage<DIM>(stage), scores);
      }
      chunk = unhidden(t, chunk + 1), stage = (stage + 1) % WIDE_STAGES, more = chunk * CHUNK <= t.newest;
    }
    mine.close_segment(a, t, earlier);
  }
}

KERNEL(attend_wide64, Attend, 2 * WIDE_QUERIES, 1) { attend_wide<64>(a); }
KERNEL(attend_wide128, Attend, 2 * WIDE_QUERIES, 1) { attend_wide<128>(a); }
