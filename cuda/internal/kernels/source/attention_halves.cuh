// Attention for heads past 256 channels. A chunk of them would not fit in every card's shared memory, so its lower and
// upper channels take turns in one sheet.
#pragma once

struct Halves {
  static constexpr int HALF = MAX_DIM / 2;
  Block<HALF, 1> lower, upper;  // They share all memory but that of their queries.

  // Fills this warp's rows of the sheet.
  DEVICE void fetch(const Attend& a, const char* key, int offset, int first) const {
    lower.keys.load(a, key, offset, first);
    lower.close_copies(true);
  }

  DEVICE void attend_chunk(const Attend& a, const Task& t, int chunk, const char* key) {
    float scores[1][4][4] = {};
    fetch(a, key, 0, 0);
    await_all_but_last_copy_group();
    __syncthreads();  // The queries are there too.
    lower.score(scores);
    __syncwarp();
    fetch(a, key, 0, HALF);
    await_all_but_last_copy_group();
    __syncwarp();
    upper.score(scores);
    __syncwarp();
    fetch(a, key, a.pages.value_offset(), 0);
    lower.mask(scores, t, chunk);
    lower.weigh(scores, a.scale);
    upper.chunk_peaks[0] = lower.chunk_peaks[0], upper.chunk_peaks[1] = lower.chunk_peaks[1];
    await_all_but_last_copy_group();
    __syncthreads();
    lower.add_values();
    __syncthreads();
    fetch(a, key, a.pages.value_offset(), HALF);
    await_all_but_last_copy_group();
    __syncthreads();
    upper.add_values();
    __syncthreads();
  }

  // The lower half goes last, since it replaces the totals that both read.
  DEVICE void close_segment(const Attend& a, const Task& t, bool earlier) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const int part = lower.queries[lower.query(h)].part;
      if (part >= 0) store_segment(a, part, earlier, upper.totals[h], upper.sums[0], h, HALF + warp() * upper.CHANNELS + lane() % 4 * 2);
    }
    lower.close_segment(a, t, earlier);
  }

  DEVICE void attend(const Attend& a, const Task& t) {
    upper.q.memory = lower.keys.end(CHUNK);
    const Query mine = Query::find(a, t, threadIdx.x);
    if (threadIdx.x < lower.QUERIES) lower.queries[threadIdx.x] = mine;
    __syncthreads();
    await_previous();
    lower.load_queries(a);
    upper.load_queries(a, HALF);
    int chunk = first_chunk(t);
    for (bool more = true, earlier = false; more; earlier = true) {
      lower.open_segment(), upper.open_segment();
      for (const int segment = chunk / SEGMENT; more && chunk / SEGMENT == segment;) {
        attend_chunk(a, t, chunk, find_key(a, t, t.oldest, t.newest, chunk * CHUNK + threadIdx.x));
        chunk = unhidden(t, chunk + 1), more = chunk * CHUNK <= t.newest;
      }
      close_segment(a, t, earlier);
    }
  }
};

KERNEL(attend512, Attend, CHUNK, 2) {
  release_next();
  const Task t = this_task(a);
  if (t.count > 0) Halves().attend(a, t);
}
