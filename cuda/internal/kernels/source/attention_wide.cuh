// Attention for tasks of many queries and chunks. Each of eight warps takes 16 queries through whole chunks, so its
// weights stay in registers, and a key is copied once for all of them. The sums are those of attention_tiles.cuh,
// term for term.
#pragma once

constexpr int WIDE_QUERIES = 128, WIDE_STAGES = 3;

// A WideSheet is a chunk's keys or values, or a block's queries, in swizzled tiles of STEP channels.
template <int DIM>
struct WideSheet {
  static constexpr int TILE_BYTES = CHUNK * STEP * 2, BYTES = CHUNK * DIM * 2;
  char* memory;

  DEVICE WideSheet(int index) : memory(shared_memory() + index * BYTES) {}
  DEVICE char* tile(int i) const { return memory + i * TILE_BYTES; }
  DEVICE char* at(int row, int col) const { return tile(col / STEP) + 2 * swizzle(row, col % STEP); }
  DEVICE auto warps_rows() const {
    return [*this](int row, int col) { return at(warp() * 16 + row, col); };
  }

  // Starts to copy this warp's 16 rows of float16, each from its lane's source. Without one a row is zeros.
  // With BOTH, the values that follow keys go to the next sheet.
  template <bool BOTH>
  DEVICE void load_halves(const Attend& a, const char* source) const {
    constexpr int LANES = DIM / 8;  // for a row
    const int col = lane() % LANES * 8;
#pragma unroll(BOTH ? 16 : 2)
    for (int i = 0; i < 16; i += 32 / LANES) {
      const int row = i + lane() / LANES;
      const char* from = reinterpret_cast<const char*>(__shfl_sync(WARP, u64(source), row));
      const bool wanted = from && col < a.pages.padded;
      from = wanted ? from + 2 * col : a.queries;
      copy_async(at(warp() * 16 + row, col), from, wanted);
      if (BOTH) copy_async(at(warp() * 16 + row, col) + BYTES, from + (wanted ? a.pages.value_offset() : 0), wanted);
    }
  }

  // Does that for slots, in the cache's format.
  template <bool BOTH>
  DEVICE void load(const Attend& a, const char* slot) const {
    if (!a.pages.quantised) return load_halves<BOTH>(a, slot);
    load_levels<16, DIM>(a.pages, slot, a.queries, warps_rows());
    if (BOTH) load_levels<16, DIM>(a.pages, slot ? slot + a.pages.value_offset() : nullptr, a.queries, [&](int row, int col) { return warps_rows()(row, col) + BYTES; });
  }

  // Makes this warp's rows float16, once its copies have landed.
  DEVICE void finish(const Attend& a) const {
    if (a.pages.quantised) widen_levels<16, DIM>(a.pages, warps_rows());
  }

  // Adds the kth 16 channels to the scores, without warpgroup instructions.
  DEVICE void score_channels(float (&scores)[CHUNK / 2], const unsigned (&q)[4], int k) const {
#pragma unroll
    for (int i = 0; k == 0 && i < CHUNK / 2; i++) scores[i] = 0;
#pragma unroll
    for (int n = 0; n < CHUNK; n += 16) {
      unsigned key[4];
      load_matrices(key, at(n + lane() / 16 * 8 + lane() % 8, k * 16 + lane() / 8 % 2 * 8));
      mma_f16(scores + n / 2, q, key[0], key[1]);
      mma_f16(scores + n / 2 + 4, q, key[2], key[3]);
    }
  }

  // Starts scores = q · keysᵀ.
  DEVICE void score(float (&scores)[CHUNK / 2], unsigned (&q)[DIM / 16][4]) const {
#ifdef HOPPER
    open_products(scores, q);
    wgmma_f16<false>(scores, q[0], describe_tile(tile(0), 0));
#pragma unroll
    for (int k = 1; k < DIM / 16; k++) wgmma_f16<true>(scores, q[k], describe_tile(tile(k / 4), k % 4));
    close_products();
#else
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) score_channels(scores, q[k], k);
#endif
  }

  DEVICE void score(float (&scores)[CHUNK / 2], const WideSheet& q) const {
#ifdef HOPPER
    const int own = this_team() * (TILE_BYTES / 2);
    open_products(scores);
    wgmma_f16<false>(scores, describe_tile(q.tile(0) + own, 0), describe_tile(tile(0), 0));
#pragma unroll
    for (int k = 1; k < DIM / 16; k++) wgmma_f16<true>(scores, describe_tile(q.tile(k / 4) + own, k % 4), describe_tile(tile(k / 4), k % 4));
    close_products();
#else
#pragma unroll
    for (int k = 0; k < DIM / 16; k++) {
      unsigned left[4];
      load_matrices(left, q.at(warp() * 16 + lane() % 16, k * 16 + lane() / 16 * 8));
      score_channels(scores, left, k);
    }
#endif
  }

  // Starts sums = weights · one tile of values.
  DEVICE void sum_values(float (&sums)[STEP / 2], unsigned (&weights)[CHUNK / 16][4], int index) const {
#ifdef HOPPER
    open_products(sums, weights);
    wgmma_f16_transposed<false>(sums, weights[0], describe_rows(tile(index), 0));
#pragma unroll
    for (int k = 1; k < CHUNK / 16; k++) wgmma_f16_transposed<true>(sums, weights[k], describe_rows(tile(index), k));
    close_products();
#else
#pragma unroll
    for (int i = 0; i < STEP / 2; i++) sums[i] = 0;
#pragma unroll
    for (int k = 0; k < CHUNK / 16; k++) {
#pragma unroll
      for (int n = 0; n < STEP; n += 16) {
        unsigned value[4];
        load_matrices_transposed(value, tile(index) + 2 * swizzle(k * 16 + lane() % 16, n + lane() / 16 * 8));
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
  static constexpr int TILES = DIM / STEP, AT_ONCE = TILES > 2 ? 1 : TILES;  // as registers allow

  Query queries[2];
  Softmax totals[2];
  float sums[DIM / 2];

  DEVICE WideWarp(const Attend& a, const Task& t) {
#pragma unroll
    for (int h = 0; h < 2; h++) queries[h] = Query::find(a, t, warp() * 16 + h * 8 + lane() / 4);
  }

  DEVICE void load_queries(const Attend& a, unsigned (&q)[DIM / 16][4]) const {
#pragma unroll
    for (int i = 0; i < DIM / 4; i++) {
      const int col = i / 2 * 8 + lane() % 4 * 2;
      const char* from = a.queries + u64(queries[i % 2].source) * a.pages.query_bytes() + 2 * col;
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

  // The values need not be there until ready returns.
  template <class Ready>
  DEVICE void add_chunk(const Attend& a, const WideSheet<DIM>& values, const float (&scores)[CHUNK / 2], Ready ready) {
    constexpr unsigned ONES = 0x3c003c00;
    unsigned weights[CHUNK / 16][4];
    const float peaks[2] = {weigh(weights, scores, 0, a.scale), weigh(weights, scores, 1, a.scale)};
    float masses[4] = {}, later[AT_ONCE][STEP / 2];
#pragma unroll
    for (int k = 0; k < CHUNK / 16; k++) mma_f16(masses, weights[k], ONES, ONES);
    ready();
#pragma unroll
    for (int tile = 0; tile < AT_ONCE; tile++) values.sum_values(later[tile], weights, tile);
    const float2 factors[2] = {totals[0].fold({peaks[0], masses[0]}), totals[1].fold({peaks[1], masses[2]})};
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      float(&done)[STEP / 2] = later[tile % AT_ONCE];
      if (tile + 1 < AT_ONCE) await_products<1>(done);
      else await_products<0>(done);
#pragma unroll
      for (int i = 0; i < STEP / 2; i++) sums[tile * STEP / 2 + i] = Softmax::blend(factors[i / 2 % 2], sums[tile * STEP / 2 + i], done[i]);
      if (tile + AT_ONCE < TILES) values.sum_values(done, weights, tile + AT_ONCE);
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

// A Cursor goes through a task's chunks, and looks each one's pages up a turn before they are copied. Nothing uses a
// page's address until then, so that nothing waits for its load.
struct Cursor {
  int chunk, slot;
  const char* page;
  bool more;

  DEVICE Cursor(const Attend& a, const Task& t) : chunk(first_chunk(t)), slot(0), more(true) { look_up(a, t); }
  DEVICE const char* key(const Attend& a, int offset = 0) const { return page ? page + a.pages.key_offset(blockIdx.x, slot) + offset : nullptr; }
  DEVICE bool committed(const Task& t) const { return !more || (chunk + 1) * CHUNK <= t.length; }

  DEVICE void look_up(const Attend& a, const Task& t) {
    const int position = chunk * CHUNK + warp() * 16 + lane() % 16;
    page = nullptr;
    if (!in_sight(t, t.oldest, t.newest, position)) return;
    slot = a.plan.slot(t, position);
    page = a.plan.pages(t.pages)[slot / PAGE_SLOTS];
  }

  DEVICE void advance(const Attend& a, const Task& t) {
    chunk = unhidden(t, chunk + 1), more = chunk * CHUNK <= t.newest;
    look_up(a, t);
  }
};

// Queries stay in registers, and three chunks take turns in shared memory.
template <int DIM>
DEVICE void attend_wide(const Attend& a) {
  release_next();
  const Task t = this_task(a);
  if (t.count == 0) return;
  Cursor ahead(a, t);
  WideWarp<DIM> mine(a, t);
  int chunk = ahead.chunk, stage = 0;
  auto fetch_chunk = [&](int stage) {
    if (ahead.more) WideSheet<DIM>(2 * stage).template load<true>(a, ahead.key(a));
    close_copy_group();
    ahead.advance(a, t);
  };
#pragma unroll 1
  for (int i = 0; i < WIDE_STAGES - 1; i++) {
    if (!ahead.committed(t)) await_previous();
    fetch_chunk(i);
  }
  await_previous();
  unsigned q[DIM / 16][4];
  mine.load_queries(a, q);
  // A team without queries only copies.
  const bool idle = this_team() * 64 >= t.count * (a.query_heads / a.pages.heads);
  for (bool more = true, earlier = false; more; earlier = true) {
    mine.open_segment();
    for (const int segment = chunk / SEGMENT; more && chunk / SEGMENT == segment;) {
      const WideSheet<DIM> keys(2 * stage), values(2 * stage + 1);
      const int free_stage = (stage + WIDE_STAGES - 1) % WIDE_STAGES;
      await_all_but_last_copy_group();
      keys.finish(a), values.finish(a);
      publish_copies();
      __syncthreads();
      if (idle) {
        fetch_chunk(free_stage);
      } else {
        float scores[CHUNK / 2];
        keys.score(scores, q);
        fetch_chunk(free_stage);
        await_products<0>(scores);
        mine.mask(scores, t, chunk);
        mine.add_chunk(a, values, scores, [] {});
      }
      chunk = unhidden(t, chunk + 1), stage = (stage + 1) % WIDE_STAGES, more = chunk * CHUNK <= t.newest;
    }
    mine.close_segment(a, t, earlier);
  }
}

// The largest heads leave no registers for the queries, and beside them shared memory holds one chunk. The next keys
// are copied during its values, and the next values during the next keys.
template <int DIM>
DEVICE void attend_wide_cramped(const Attend& a) {
  release_next();
  const Task t = this_task(a);
  if (t.count == 0) return;
  const WideSheet<DIM> q(0), keys(1), values(2);
  Cursor ahead(a, t);
  WideWarp<DIM> mine(a, t);
  auto fetch_sheet = [&](const WideSheet<DIM>& sheet, int offset) {
    if (ahead.more) sheet.template load<false>(a, ahead.key(a, offset));
    close_copy_group();
  };
  auto await_sheet = [&](const WideSheet<DIM>& sheet) {
    await_all_but_last_copy_group();
    sheet.finish(a);
    publish_copies();
    __syncthreads();
  };
  const char* query = a.queries + u64(Query::find(a, t, warp() * 16 + lane() % 16).source) * a.pages.query_bytes();
  if (!ahead.committed(t)) await_previous();
  fetch_sheet(keys, 0);
  await_previous();
  q.template load_halves<false>(a, query);
  close_copy_group();
  fetch_sheet(values, a.pages.value_offset());
  for (bool earlier = false; ahead.more; earlier = true) {
    mine.open_segment();
    for (const int segment = ahead.chunk / SEGMENT; ahead.more && ahead.chunk / SEGMENT == segment;) {
      const int chunk = ahead.chunk;
      float scores[CHUNK / 2];
      ahead.advance(a, t);
      await_sheet(keys);
      keys.score(scores, q);
      await_products<0>(scores);
      __syncthreads();
      fetch_sheet(keys, 0);
      mine.mask(scores, t, chunk);
      mine.add_chunk(a, values, scores, [&] { await_sheet(values); });
      __syncthreads();
      fetch_sheet(values, a.pages.value_offset());
    }
    mine.close_segment(a, t, earlier);
  }
}

KERNEL(attend_wide64, Attend, 2 * WIDE_QUERIES, 1) { attend_wide<64>(a); }
KERNEL(attend_wide128, Attend, 2 * WIDE_QUERIES, 1) { attend_wide<128>(a); }
KERNEL(attend_wide256, Attend, 2 * WIDE_QUERIES, 1) { attend_wide_cramped<256>(a); }
