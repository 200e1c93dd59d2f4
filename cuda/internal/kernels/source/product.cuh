// Matrix products. Weights are the tensor cores' first operand and rows their second, so a row's sums do not
// depend on how many rows a block takes. The summed axis is split by the weights' shape alone.
#pragma once

constexpr int MOST_PIECES = 4;

struct Product {
  Weights pieces[MOST_PIECES];  // a stack with the same columns, each in a form of its own
  Operand in;
  View out;            // gated results, or else the first split's sums; optional if there is a next
  Operand next;        // gated results again, for the product that follows
  const float* bias;   // of gated weights or of experts, with a row for each
  const int* experts;  // optional: the matrix for each block of rows; negative for none
  u64 expert_bytes, split_stride;
  int rows, splits;
  int used_rows;     // of each block of rows, if not 0
  int shared_input;  // Every block of rows multiplies the input's first.
  int routed;        // The experts were chosen before the last kernel began its work.
  int ring_bytes;
  int lead;  // steps that are left when the next kernel may start
  int pace;  // cycles between the first fetches
  Activation activation;
};

// A block has a team of four warps for each of its panels, and then two warps that fetch.
constexpr int BARRIER_BYTES = 1024, MOST_STAGES = BARRIER_BYTES / (2 * sizeof(Barrier));

DEVICE int teams() { return blockDim.x / TEAM; }

DEVICE float swiglu(float gate, float up) { return __fdividef(gate, 1 + __expf(-gate)) * up; }

// A Job is what a block does at a time: WIDTH rows by a panel for each team, over one split or with FOLD all of them.
// If a matrix is one piece, there may be fewer blocks than jobs. Each then fetches its next job while it stores the last.
template <int WIDTH, bool FOLD>
struct Job {
  const Product& a;
  const Weights* weights;
  int index, count;
  int row, panel, split, expert;

  DEVICE Job(const Product& a) : a(a), weights(a.pieces), index(blockIdx.x) {
    while (index >= (count = row_blocks() * weights->blocks * (FOLD ? 1 : a.splits))) index -= count, weights++;
    find();
  }

  DEVICE int row_blocks() const { return (a.rows + WIDTH - 1) / WIDTH; }
  DEVICE bool exists() const { return index < count; }
  DEVICE bool last() const { return index + gridDim.x >= count; }

  DEVICE void advance() {
    index += gridDim.x;
    if (exists()) find();
  }

  // Neighbours share their weights. Those of experts share their rows, since blocks of rows without one come last.
  DEVICE void find() {
    const unsigned fast = a.experts ? weights->blocks : row_blocks(), slow = a.experts ? row_blocks() : weights->blocks;
    const int x = index % fast, y = index / fast % slow;
    row = (a.experts ? y : x) * WIDTH, panel = (a.experts ? x : y) * teams(), split = index / fast / slow;
    expert = a.experts ? *static_cast<const volatile int*>(a.experts + y) : 0;
    if (expert < 0) index = count;
  }

  DEVICE int rows() const { return a.used_rows ? a.used_rows : min(WIDTH, a.rows - row); }

  // A step is one tile, or two if they are quantised and so too small to be worth a barrier.
  DEVICE int step_tiles() const { return weights->form.bits < 16 ? 2 : 1; }
  DEVICE int start(int split) const { return split * (weights->tiles >> (step_tiles() - 1)) / a.splits; }
  DEVICE int steps() const { return FOLD ? start(a.splits) : start(split + 1) - start(split); }
};

// A Ring is the stages through which steps pass from the fetching warps to the teams.
template <int WIDTH>
struct Ring {
  static constexpr int INPUT_BYTES = WIDTH * STEP * 2;
  char* const memory;
  const int step_tiles, tile_bytes, ring_bytes;
  // Tensor cores want inputs at a multiple of 1024 bytes.
  const int stage_bytes = step_tiles * INPUT_BYTES + (teams() * panel_bytes() + 1023) / 1024 * 1024;
  const int stages = min(ring_bytes / stage_bytes, MOST_STAGES);
  int stage = 0, parity = 0;

  DEVICE int panel_bytes() const { return step_tiles * tile_bytes; }
  DEVICE char* inputs(int i) const { return memory + BARRIER_BYTES + stage * stage_bytes + i * INPUT_BYTES; }
  DEVICE char* weights(int team) const { return inputs(step_tiles) + team * panel_bytes(); }
  DEVICE Barrier& full(int i) const { return reinterpret_cast<Barrier*>(memory)[2 * i]; }
  DEVICE Barrier& empty(int i) const { return (&full(i))[1]; }
  DEVICE Barrier& full() const { return full(stage); }
  DEVICE Barrier& empty() const { return empty(stage); }

  DEVICE void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

// Weights never change, so the ring fills with them while the kernels before this one still run. It fills no
// faster than memory delivers, since those kernels' loads would wait behind a burst.
template <int WIDTH, bool FOLD>
DEVICE void fetch_weights(const Product& a, Job<WIDTH, FOLD> job, Ring<WIDTH> ring) {
  const u64 policy = cache_policy(a.experts ? WIDTH < 64 : a.rows <= WIDTH);
  const Weights& w = *job.weights;
  const int bytes = ring.panel_bytes();
  int fetched = 0;
  for (; job.exists(); job.advance()) {
    const char* panel = w.tile(job.panel * PANEL, 0) + job.expert * a.expert_bytes + job.start(job.split) * bytes;
    // A team without a panel has nothing fetched, and stores no result.
    const int panels = min(teams(), w.panels() - job.panel), stride = w.tiles * ring.tile_bytes;
    for (int left = job.steps(); left > 0; left--, fetched++, panel += bytes, ring.advance()) {
      if (fetched >= ring.stages) ring.empty().await(ring.parity ^ 1);
      else if (fetched > 1) pause(a.pace);
      open_fetch(ring.full(), panels * bytes);
#pragma unroll 1
      for (int team = 0; team < panels; team++) fetch(ring.weights(team), panel + u64(team) * stride, bytes, ring.full(), policy);
      close_fetch(ring.full());
    }
  }
  finish_fetching();
}

// Only real rows are fetched. Whatever a stage holds after them reaches no result that is stored.
template <int WIDTH, bool FOLD>
DEVICE void fetch_inputs(const Product& a, Job<WIDTH, FOLD> job, Ring<WIDTH> ring) {
  const u64 policy = cache_policy(false);
  const int last = (job.weights->cols - 1) / STEP;  // A tile of weights after it is zeros, and meets these inputs again.
  for (int fetched = 0; job.exists(); job.advance()) {
    const char* inputs = reinterpret_cast<const char*>(a.in.rounded(a.shared_input ? 0 : job.row, 0));
    const int bytes = job.rows() * STEP * 2, first = job.start(job.split), end = first + job.steps();
    if (fetched == 0) await_previous();
    for (int step = first; step < end; step++, fetched++, ring.advance()) {
      if (fetched >= ring.stages) ring.empty().await(ring.parity ^ 1);
      open_fetch(ring.full(), ring.step_tiles * bytes);
      for (int i = 0; i < ring.step_tiles; i++)
        fetch(ring.inputs(i), inputs + u64(min(step * ring.step_tiles + i, last)) * (a.in.stride * STEP * 2), bytes, ring.full(), policy);
      close_fetch(ring.full());
    }
  }
  finish_fetching();
}

// Adds a tile to the sums of this warp's 16 channels, without warpgroup instructions. Consumer cards multiply so
// slowly that it pays to skip the rows that are not real.
template <int N>
DEVICE void multiply_rows(float (&sums)[N], const unsigned (&weights)[STEP / 16][4], const char* inputs, int rows) {
  unsigned x[4];
  if (N == 8 && rows <= 8) {
#pragma unroll
    for (int k = 0; k < STEP / 16; k += 2) {
      load_matrices(x, inputs + 2 * swizzle(lane() % 8, k * 16 + lane() / 8 * 8));
      mma_bf16(sums, weights[k], x[0], x[1]);
      mma_bf16(sums, weights[k + 1], x[2], x[3]);
    }
    return;
  }
  constexpr int TOGETHER = N > 32 ? 32 : 16;  // rows, whose sums do not wait for each other
#pragma unroll
  for (int first = 0; first < 2 * N; first += TOGETHER) {
    if (first > 0 && first >= rows) return;
#pragma unroll
    for (int i = 0; i < TOGETHER / 4; i++) {
      const int k = i / (TOGETHER / 16), row = first + i % (TOGETHER / 16) * 16;
      load_matrices(x, inputs + 2 * swizzle(row + lane() / 16 * 8 + lane() % 8, k * 16 + lane() / 8 % 2 * 8));
      mma_bf16(sums + row / 2, weights[k], x[0], x[1]);
      mma_bf16(sums + row / 2 + 4, weights[k], x[2], x[3]);
    }
  }
}

// Starts to add a tile of bfloat16.
template <int N>
DEVICE void multiply(float (&sums)[N], const char* weights, const char* inputs, int rows) {
#ifdef HOPPER
  warpgroup_multiply(sums, weights, inputs);
#else
  unsigned fragments[STEP / 16][4];
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) load_matrices(fragments[k], weights + 2 * swizzle(warp() % 4 * 16 + lane() % 16, k * 16 + lane() / 16 * 8));
  multiply_rows(sums, fragments, inputs, rows);
#endif
}

// Starts to add a quantised tile.
template <int N, Code CODE, int GROUPS>
DEVICE void multiply(float (&sums)[N], const Levels<CODE, GROUPS>& levels, const char* inputs, int rows) {
  unsigned fragments[STEP / 16][4];
  levels.unpack(fragments);
#ifdef HOPPER
  open_products(sums, fragments);
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) wgmma_bf16<true>(sums, fragments[k], describe_tile(inputs, k));
  close_products();
#else
  multiply_rows(sums, fragments, inputs, rows);
#endif
}

// A Run is the steps of one split, as a team takes them.
struct Run {
  int team, rows, steps, lead;
};

// Wide products of bfloat16 are bound by arithmetic, so a step starts before the last one has ended. If quantised steps
// did, the compiler would run out of registers and serialise every product. Other teams fill their gaps.
template <Code CODE, int GROUPS, bool FOLD, int WIDTH>
DEVICE void sum_steps(float (&sums)[WIDTH / 2], Ring<WIDTH>& ring, const Form& form, Run run) {
  constexpr bool LAG = CODE == BFLOAT16 && WIDTH >= 128;
#pragma unroll
  for (int i = 0; i < WIDTH / 2; i++) sums[i] = 0;
  int last = -1;
  auto give_back = [&](int stage) {
    if (stage >= 0 && lane() == 0) ring.empty(stage).arrive();
  };
  do {
    if (run.steps == run.lead) release_next();
    ring.full().await(ring.parity);
    __syncwarp();
    const char* weights = ring.weights(run.team);
    if constexpr (CODE == BFLOAT16) {
      multiply(sums, weights, ring.inputs(0), run.rows);
    } else {
      const Levels<CODE, GROUPS> first(weights, form);
      if (WIDTH > 32) multiply(sums, first, ring.inputs(0), run.rows);
      const Levels<CODE, GROUPS> second(weights + ring.tile_bytes, form);
      if (WIDTH <= 32) multiply(sums, first, ring.inputs(0), run.rows);  // With registers to spare, both loads go first.
      if (FOLD) await_products<0>(sums);  // Two sets of sums leave none for a second tile's weights.
      multiply(sums, second, ring.inputs(1), run.rows);
    }
    await_products<LAG>(sums);
    give_back(LAG ? last : ring.stage);
    last = ring.stage;
    ring.advance();
  } while (--run.steps > 0);  // a loop that might not run makes the compiler serialise the products
  if (LAG) await_products<0>(sums), give_back(last);
#pragma unroll
  for (int i = 0; CODE != BFLOAT16 && i < WIDTH / 2; i++) sums[i] *= 1 / SHRINK;
}

template <bool QUANTISED, bool FOLD, int WIDTH>
DEVICE void sum_split(float (&sums)[WIDTH / 2], Ring<WIDTH>& ring, const Form& form, Run run) {
  if constexpr (QUANTISED) {
    if (form.code == INT4) return sum_steps<INT4, 2, FOLD>(sums, ring, form, run);
    if (form.code == INT8) return sum_steps<INT8, 2, FOLD>(sums, ring, form, run);
    if (form.code == INT6 && form.groups == 4) return sum_steps<INT6, 4, FOLD>(sums, ring, form, run);
    if (form.code == INT6) return sum_steps<INT6, 2, FOLD>(sums, ring, form, run);
    if (form.code == INT5) return sum_steps<INT5, 2, FOLD>(sums, ring, form, run);
    if (form.code == E4M3) return sum_steps<E4M3, 2, FOLD>(sums, ring, form, run);
    if (form.code == LISTED) return sum_steps<LISTED, 4, FOLD>(sums, ring, form, run);
  }
  sum_steps<BFLOAT16, 0, FOLD>(sums, ring, form, run);
}

// Visits this thread's two sums in each real row, and how many rows that is past the thread's first.
template <int N, class Visit>
DEVICE void each_row(const float (&sums)[N], int rows, Visit visit) {
  const int mine = rows - lane() % 4 * 2;
#pragma unroll
  for (int i = 0; i < N / 2; i++)
    if (i / 2 * 8 + i % 2 < mine) visit(i / 2 * 8 + i % 2, sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]);
}

template <bool ADD, int WIDTH, bool FOLD>
DEVICE void store_sums(const Product& a, const Job<WIDTH, FOLD>& job, int place, const float (&sums)[WIDTH / 2]) {
  const int channel = 2 * place, n = job.weights->channels - channel;
  float* out = a.out.row(job.row + lane() % 4 * 2) + job.split * a.split_stride + job.weights->first + channel;
  if (ADD) return each_row(sums, n >= 2 ? job.rows() : 0, [&](int row, float x, float y) { add_pair(out + row * a.out.stride, x, y); });
  if (n >= 2 && (u64(out) / sizeof(float) | a.out.stride) % 2 == 0)
    return each_row(sums, job.rows(), [&](int row, float x, float y) { *reinterpret_cast<float2*>(out + row * a.out.stride) = {x, y}; });
  each_row(sums, job.rows(), [&](int row, float x, float y) {
    if (n >= 1) out[row * a.out.stride] = x;
    if (n >= 2) out[row * a.out.stride + 1] = y;
  });
}

template <int WIDTH, bool FOLD>
DEVICE void add_expert_bias(const Product& a, const Job<WIDTH, FOLD>& job, int place, float (&sums)[WIDTH / 2]) {
  const int channels = job.weights->channels;
  const float* bias = a.bias + job.expert * channels;
  const float pair[2] = {bias[min(2 * place, channels - 1)], bias[min(2 * place + 1, channels - 1)]};
#pragma unroll
  for (int i = 0; i < WIDTH / 2; i++) sums[i] += pair[i % 4 / 2];
}

template <int WIDTH, bool FOLD, class Activate>
DEVICE void store_gated(const Product& a, const Job<WIDTH, FOLD>& job, int channel, const float (&sums)[WIDTH / 2], Activate activate) {
  const int first = job.row + lane() % 4 * 2, channels = job.weights->channels;
  const bool real = channel < channels, both = real && a.out.data;
  const int bias = job.expert * 2 * channels + channel;
  const float gate_bias = real && a.bias ? a.bias[bias] : 0, up_bias = real && a.bias ? a.bias[bias + channels] : 0;
  u16* const next[2] = {a.next.rounded(first, channel), a.next.rounded(first + 1, channel)};
  float* out = a.out.row(first) + channel;
  each_row(sums, job.rows(), [&](int row, float gate, float up) {
    const float value = activate(gate + gate_bias, up + up_bias);
    next[row % 2][row / 8 * 8 * STEP] = to_bf16(value);
    if (both) out[row * a.out.stride] = value;
  });
}

// With FOLD a block adds the splits as Sums would. The widest has no registers for that, and adds them in memory,
// where its channels must lie in aligned pairs.
template <bool QUANTISED, int WIDTH, bool FOLD>
DEVICE void product(const Product& a) {
  if (a.experts && !a.routed) await_previous();
  Job<WIDTH, FOLD> job(a);
  const Weights& w = *job.weights;
  Ring<WIDTH> ring = {held_shared_memory(), QUANTISED ? job.step_tiles() : 1, QUANTISED ? w.form.bytes() : PANEL * STEP * 2, a.ring_bytes};
  const int team = this_team();
  if (threadIdx.x < ring.stages) {
    ring.full(threadIdx.x).init(2 * FETCHERS);
    ring.empty(threadIdx.x).init(teams() * TEAM / 32);
  }
  __syncthreads();

  if (job.last() && job.steps() < a.lead) release_next();
  if (team == teams()) {
    if (lane() < FETCHERS) warp() % 2 ? fetch_inputs(a, job, ring) : fetch_weights(a, job, ring);
    return;
  }

  await_previous();
  for (; job.exists(); job.advance()) {
    constexpr bool IN_MEMORY = FOLD && WIDTH > 128;
    const int pair = (job.panel + team) * (PANEL / 2) + threadIdx.x % TEAM / 4;  // of places, which this thread holds
    float total[WIDTH / 2] = {};
    if (!FOLD) sum_split<QUANTISED, FOLD>(total, ring, w.form, {team, job.rows(), job.steps(), job.last() ? a.lead : 0});
    for (int split = 0; FOLD && split < a.splits; split++) {
      float sums[WIDTH / 2];
      sum_split<QUANTISED, FOLD>(sums, ring, w.form, {team, job.rows(), job.start(split + 1) - job.start(split), 0});
      if (IN_MEMORY) split ? store_sums<true>(a, job, pair, sums) : store_sums<false>(a, job, pair, sums);
#pragma unroll
      for (int i = 0; i < WIDTH / 2; i++) total[i] += sums[i];
    }
    if (job.last()) release_next();
    if (IN_MEMORY || job.panel + team >= w.panels()) continue;
    if (!FOLD && WIDTH <= 128 && !w.gated && a.bias) add_expert_bias(a, job, pair, total);
    if (FOLD || !w.gated) store_sums<false>(a, job, pair, total);
    else if (a.activation.limit == 0) store_gated(a, job, pair, total, [](float gate, float up) { return swiglu(gate, up); });
    else store_gated(a, job, pair, total, a.activation);
  }
}

// Bounds of 5·TEAM threads leave few enough registers for two blocks of two teams.
#define PRODUCT(kind, quantised, width, threads, blocks) \
  KERNEL(product_##kind##_##width, Product, threads, blocks) { product<quantised, width, false>(a); }
#define FOLDED_PRODUCT(kind, quantised, width) \
  KERNEL(product_##kind##_##width##_folded, Product, 2 * TEAM + 64, 1) { product<quantised, width, true>(a); }

PRODUCT(bf16, false, 16, 3 * TEAM + 64, 2)
PRODUCT(bf16, false, 32, 3 * TEAM + 64, 2)
PRODUCT(bf16, false, 64, 3 * TEAM + 64, 2)
PRODUCT(bf16, false, 128, 5 * TEAM, 1)
PRODUCT(bf16, false, 256, 2 * TEAM + 64, 1)
FOLDED_PRODUCT(bf16, false, 128)
FOLDED_PRODUCT(bf16, false, 256)
PRODUCT(quantised, true, 16, 5 * TEAM + 64, 1)
PRODUCT(quantised, true, 32, 5 * TEAM, 1)
PRODUCT(quantised, true, 64, 5 * TEAM, 1)
PRODUCT(quantised, true, 128, 3 * TEAM + 64, 1)
FOLDED_PRODUCT(quantised, true, 128)
