// Matrix products. Weights are the tensor cores' first operand and rows their second, so a row's sums do not
// depend on how many rows a block takes. The summed axis is split by the weights' shape alone.
#pragma once

struct Product {
  Weights weights;
  Operand in;
  View out;            // gated results, or else the first split's sums; optional if there is a next
  Operand next;        // gated results again, for the product that follows
  const float* bias;   // of gated weights
  const int* experts;  // optional: the matrix for each block of rows; negative for none
  u64 expert_bytes, split_stride;
  int rows, splits;
  int stages;  // steps in shared memory
  int lead;    // steps that are left when the next kernel may start
  int pace;    // cycles between the first fetches
  int unused;
};

// A block has a team of four warps for each of its panels, and then two warps that fetch.
constexpr int MOST_TEAMS = 3;
constexpr int BARRIER_BYTES = 1024;

DEVICE int teams() { return blockDim.x / TEAM; }

DEVICE float swiglu(float gate, float up) { return __fdividef(gate, 1 + __expf(-gate)) * up; }

// A Ring is the stages through which tiles pass from the fetching warps to the teams. A stage holds one step of
// the product: a tile of each panel, or two if they are quantised and so too small to be worth a barrier.
template <int BITS, int WIDTH>
struct Ring {
  static constexpr int TILES = BITS == 16 ? 1 : 2, INPUT_BYTES = WIDTH * STEP * 2;
  char* const memory;
  const Tile tile;
  const int stages;
  // Tensor cores want inputs at a multiple of 1024 bytes.
  const int stage_bytes = TILES * INPUT_BYTES + (teams() * panel_bytes() + 1023) / 1024 * 1024;
  int stage = 0, parity = 0;

  DEVICE int panel_bytes() const { return TILES * tile.bytes(); }
  DEVICE char* inputs(int i) const { return memory + BARRIER_BYTES + stage * stage_bytes + i * INPUT_BYTES; }
  DEVICE char* weights(int team) const { return inputs(TILES) + team * panel_bytes(); }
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
template <int BITS, int WIDTH>
DEVICE void fetch_weights(const Product& a, Ring<BITS, WIDTH> ring, const char* matrix, int first, int count) {
  const u64 policy = cache_policy(gridDim.x == 1);
  const int bytes = ring.panel_bytes();
  const char* panels[MOST_TEAMS];
#pragma unroll
  for (int team = 0; team < MOST_TEAMS; team++)
    panels[team] = matrix + (u64(min(int(blockIdx.y) * teams() + team, a.weights.panels() - 1)) * (a.weights.tiles / ring.TILES) + first) * bytes;
  for (int i = 0; i < count; i++, ring.advance()) {
    if (i >= ring.stages) ring.empty().await(ring.parity ^ 1);
    else if (i > 1) pause(a.pace);
    open_fetch(ring.full(), teams() * bytes);
#pragma unroll
    for (int team = 0; team < MOST_TEAMS; team++) {
      if (team < teams()) fetch(ring.weights(team), panels[team], bytes, ring.full(), policy);
      panels[team] += bytes;
    }
    close_fetch(ring.full());
  }
  finish_fetching();
}

template <int BITS, int WIDTH>
DEVICE void fetch_inputs(const Product& a, Ring<BITS, WIDTH> ring, int first, int count) {
  const u64 policy = cache_policy(false);
  const char* inputs = reinterpret_cast<const char*>(a.in.rounded(blockIdx.x * WIDTH, 0));
  const int last = (a.weights.cols - 1) / STEP;  // A tile of weights after it is zeros, and meets these inputs again.
  await_previous();
  for (int i = 0; i < count; i++, ring.advance()) {
    if (i >= ring.stages) ring.empty().await(ring.parity ^ 1);
    open_fetch(ring.full(), ring.TILES * ring.INPUT_BYTES);
#pragma unroll
    for (int j = 0; j < ring.TILES; j++) {
      const u64 tile = min((first + i) * ring.TILES + j, last);
      fetch(ring.inputs(j), inputs + tile * (a.in.stride * STEP * 2), ring.INPUT_BYTES, ring.full(), policy);
    }
    close_fetch(ring.full());
  }
  finish_fetching();
}

// Adds the kth 16 columns of a tile to the sums of this warp's 16 channels.
template <int N>
DEVICE void multiply_columns(float (&sums)[N], const unsigned (&weights)[4], const char* inputs, int k) {
#pragma unroll
  for (int row = 0; row < 2 * N; row += 16) {
    unsigned x[4];
    load_matrices(x, inputs + 2 * swizzle(row + lane() / 16 * 8 + lane() % 8, k * 16 + lane() / 8 % 2 * 8));
    mma_bf16(sums + row / 2, weights, x[0], x[1]);
    mma_bf16(sums + row / 2 + 4, weights, x[2], x[3]);
  }
}

// Starts to add a tile of bfloat16.
template <int N>
DEVICE void multiply(float (&sums)[N], const char* weights, const char* inputs) {
#ifdef HOPPER
  warpgroup_multiply(sums, weights, inputs);
#else
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) {
    unsigned fragment[4];
    load_matrices(fragment, weights + 2 * swizzle(warp() % 4 * 16 + lane() % 16, k * 16 + lane() / 16 * 8));
    multiply_columns(sums, fragment, inputs, k);
  }
#endif
}

// Starts to add a quantised tile.
template <int N, int BITS>
DEVICE void multiply(float (&sums)[N], const Levels<BITS>& levels, const char* inputs) {
  unsigned fragments[STEP / 16][4];
  levels.unpack(fragments);
#ifdef HOPPER
  open_products(sums, fragments);
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) wgmma_bf16<true>(sums, fragments[k], describe_tile(inputs, k));
  close_products();
#else
#pragma unroll
  for (int k = 0; k < STEP / 16; k++) multiply_columns(sums, fragments[k], inputs, k);
#endif
}

// With LAG, a tile starts before the last one has ended.
template <bool LAG, int BITS, int WIDTH>
DEVICE void sum_split(float (&sums)[WIDTH / 2], Ring<BITS, WIDTH>& ring, int team, int steps, int lead) {
#pragma unroll
  for (int i = 0; i < WIDTH / 2; i++) sums[i] = 0;
  int last = -1;
  auto give_back = [&](int stage) {
    if (stage >= 0 && lane() == 0) ring.empty(stage).arrive();
  };
  do {
    if (steps == lead) release_next();
    ring.full().await(ring.parity);
    __syncwarp();
    const char* weights = ring.weights(team);
    if constexpr (BITS == 16) {
      multiply(sums, weights, ring.inputs(0));
      await_products<LAG>(sums);
    } else {
      const Levels<BITS> first(weights, ring.tile.offsets);
      if (!LAG) multiply(sums, first, ring.inputs(0));
      const Levels<BITS> second(weights + ring.tile.bytes(), ring.tile.offsets);
      if (LAG) multiply(sums, first, ring.inputs(0));  // With registers to spare, both loads go first.
      await_products<LAG>(sums);
      multiply(sums, second, ring.inputs(1));
      await_products<LAG>(sums);
    }
    give_back(LAG ? last : ring.stage);
    last = ring.stage;
    ring.advance();
  } while (--steps > 0);  // a loop that might not run makes the compiler serialise the products
  if (!LAG) return;
  await_products<0>(sums);
  give_back(last);
}

// Results turn around in shared memory, where the ring was, so that they leave by whole lines.
constexpr int RESULT_STRIDE = PANEL + 4;

template <int WIDTH>
DEVICE float* results() {
  return reinterpret_cast<float*>(shared_memory() + BARRIER_BYTES) + threadIdx.x / TEAM * WIDTH * RESULT_STRIDE;
}

template <int WIDTH>
DEVICE void stage_results(const float (&sums)[WIDTH / 2]) {
  float* mine = results<WIDTH>() + threadIdx.x % 4 * 2 * RESULT_STRIDE + threadIdx.x % TEAM / 32 * 16 + lane() / 4;
#pragma unroll
  for (int i = 0; i < WIDTH / 2; i++) mine[(i / 4 * 8 + i % 2) * RESULT_STRIDE + i / 2 % 2 * 8] = sums[i];
}

template <int WIDTH>
DEVICE void store_results(const Product& a) {
  const int first = blockIdx.x * WIDTH, rows = min(WIDTH, a.rows - first), panel = blockIdx.y * teams() + threadIdx.x / TEAM;
  auto quad = [](int row, int place) { return *reinterpret_cast<const Quad*>(results<WIDTH>() + row * RESULT_STRIDE + place); };
  if (panel >= a.weights.panels()) return;
  if (!a.weights.gated) {
    const int place = threadIdx.x % 16 * 4, channel = panel * PANEL + place;
#pragma unroll 4
    for (int row = threadIdx.x % TEAM / 16; row < rows; row += TEAM / 16)
      quad(row, place).store(a.out.row(first + row) + blockIdx.z * a.split_stride + channel, a.weights.channels - channel);
    return;
  }
  const int place = a.weights.place(threadIdx.x % 8 * 4, 0), channel = panel * PANEL / 2 + threadIdx.x % 8 * 4;
  const int n = a.weights.channels - channel;
  const Quad gate_bias = Quad::load<false>(a.bias + channel, a.bias ? n : 0);
  const Quad up_bias = Quad::load<false>(a.bias + a.weights.channels + channel, a.bias ? n : 0);
  u64* next = reinterpret_cast<u64*>(a.next.rounded(first + threadIdx.x % TEAM / 8, channel));
#pragma unroll 4
  for (int row = threadIdx.x % TEAM / 8; row < rows; row += TEAM / 8, next += TEAM / 8 * STEP / 4) {
    Quad values = quad(row, place) + gate_bias, up = quad(row, place + 8) + up_bias;
#pragma unroll
    for (int i = 0; i < 4; i++) values.x[i] = swiglu(values.x[i], up.x[i]);
    *next = values.rounded();
    if (a.out.data) values.store(a.out.row(first + row) + channel, n);
  }
}

// A block takes WIDTH rows. It takes one split, or with FOLD all of them, which it adds as Sums would.
template <int BITS, int WIDTH, bool FOLD>
DEVICE void product(const Product& a) {
  const char* matrix = a.weights.data;
  if (a.experts) {
    await_previous();
    if (a.experts[blockIdx.x] < 0) return;
    matrix += a.experts[blockIdx.x] * a.expert_bytes;
  }
  Ring<BITS, WIDTH> ring = {held_shared_memory(), {BITS, BITS == 4 ? a.weights.offsets : 0}, a.stages};
  const int team = this_team();
  if (threadIdx.x < a.stages) {
    ring.full(threadIdx.x).init(2 * FETCHERS);
    ring.empty(threadIdx.x).init(teams() * TEAM / 32);
  }
  __syncthreads();

  auto start = [&](int split) { return split * (a.weights.tiles / ring.TILES) / a.splits; };
  const int first = start(blockIdx.z), count = start(FOLD ? a.splits : blockIdx.z + 1) - first;
  if (count < a.lead) release_next();
  if (team == teams()) {
    if (lane() < FETCHERS) warp() % 2 ? fetch_inputs(a, ring, first, count) : fetch_weights(a, ring, matrix, first, count);
    return;
  }

  await_previous();
  float total[WIDTH / 2] = {};
  // Wide and quantised products are bound by arithmetic. But two sets of sums leave no registers for a second tile's weights.
  constexpr bool LAG = BITS == 16 ? WIDTH >= 128 : !FOLD;
  if (!FOLD) sum_split<LAG>(total, ring, team, count, a.lead);
  for (int split = 0; FOLD && split < a.splits; split++) {
    float sums[WIDTH / 2];
    sum_split<LAG>(sums, ring, team, start(split + 1) - start(split), 0);
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i++) total[i] += sums[i];
  }
  release_next();
  barrier_of_first(teams() * TEAM);
  stage_results<WIDTH>(total);
  barrier_of_first(teams() * TEAM);
  store_results<WIDTH>(a);
}

// Bounds of 5·TEAM threads leave few enough registers for two blocks of two teams.
#define PRODUCT(bits, width, threads, blocks) KERNEL(product_##bits##_##width, Product, threads, blocks) { product<bits, width, false>(a); }
#define FOLDED_PRODUCT(bits) KERNEL(product_##bits##_folded, Product, 2 * TEAM + 64, 1) { product<bits, 128, true>(a); }
#define QUANTISED_PRODUCTS(bits)              \
  PRODUCT(bits, 16, 5 * TEAM, 1)              \
  PRODUCT(bits, 32, 5 * TEAM, 1)              \
  PRODUCT(bits, 64, 5 * TEAM, 1)              \
  PRODUCT(bits, 128, MOST_TEAMS * TEAM + 64, 1) \
  FOLDED_PRODUCT(bits)

PRODUCT(16, 16, MOST_TEAMS * TEAM + 64, 2)
PRODUCT(16, 32, MOST_TEAMS * TEAM + 64, 2)
PRODUCT(16, 64, MOST_TEAMS * TEAM + 64, 2)
PRODUCT(16, 128, 5 * TEAM, 1)
PRODUCT(16, 256, 2 * TEAM + 64, 1)
FOLDED_PRODUCT(16)
QUANTISED_PRODUCTS(8)
QUANTISED_PRODUCTS(4)

constexpr int EXACT_WIDTH = 16, EXACT_LANES = 8;

// The product in float32. Eight lanes share a row, and each sums every eighth quad of columns.
template <bool WHOLE, int N>
DEVICE void sum_exactly(float (&sums)[N], const float* x, const float* const (&weights)[N], int cols) {
  constexpr int TOGETHER = N > 2 ? 2 : 8, GAP = 4 * EXACT_LANES;  // quads whose loads are in flight at once
  for (int first = threadIdx.x % EXACT_LANES * 4; first < cols; first += TOGETHER * GAP) {
    Quad in[TOGETHER], w[TOGETHER][N];
#pragma unroll
    for (int i = 0; i < TOGETHER; i++) {
      const int col = first + i * GAP;
      in[i] = Quad::load<WHOLE>(x + col, cols - col);
#pragma unroll
      for (int n = 0; n < N; n++) w[i][n] = Quad::load<WHOLE>(weights[n] + col, cols - col);
    }
#pragma unroll
    for (int i = 0; i < TOGETHER * 4; i++) {
#pragma unroll
      for (int n = 0; n < N; n++) sums[n] = fmaf(w[i / 4][n].x[i % 4], in[i / 4].x[i % 4], sums[n]);
    }
  }
#pragma unroll
  for (int n = 0; n < N; n++) sums[n] = across_lanes<EXACT_LANES>(sums[n], Add()) + 0.0f;  // which makes every zero positive
}

// A block takes EXACT_WIDTH rows, and N rows of the weights at a time: as many channels, or half as many if gated.
template <int N>
DEVICE void exact_product(const Product& a) {
  begin();
  const Weights& w = a.weights;
  const int expert = a.experts ? a.experts[blockIdx.x] : 0, row = blockIdx.x * EXACT_WIDTH + threadIdx.x / EXACT_LANES;
  if (expert < 0 || row - lane() / EXACT_LANES >= a.rows) return;
  const float* matrix = reinterpret_cast<const float*>(w.data + expert * a.expert_bytes);
  const float* x = static_cast<const float*>(a.in.data) + u64(min(row, a.rows - 1)) * a.in.stride;
  for (int first = blockIdx.y * (N >> w.gated); first < w.channels; first += gridDim.y * (N >> w.gated)) {
    const float* weights[N];
    float sums[N] = {};
#pragma unroll
    for (int n = 0; n < N; n++) weights[n] = matrix + u64(w.place(min(first + (n >> w.gated), w.channels - 1), n & w.gated)) * w.cols;
    if ((w.cols | a.in.stride) % 4 == 0) sum_exactly<true>(sums, x, weights, w.cols);
    else sum_exactly<false>(sums, x, weights, w.cols);
    if (threadIdx.x % EXACT_LANES != 0 || row >= a.rows) continue;
#pragma unroll
    for (int n = 0; n < N; n++) {
      const int channel = first + (n >> w.gated);
      if (n & w.gated || channel >= w.channels) continue;
      float value = sums[n] + (a.bias ? a.bias[channel] : 0);
      if (w.gated) value = swiglu(value, sums[n | 1] + (a.bias ? a.bias[w.channels + channel] : 0));
      if (a.out.data) a.out.row(row)[channel] = value;
      else a.next.store(row, channel, value);
    }
  }
}

KERNEL(product_exact, Product, EXACT_WIDTH * EXACT_LANES, 1) { exact_product<2>(a); }
KERNEL(product_exact_wide, Product, EXACT_WIDTH * EXACT_LANES, 1) { exact_product<8>(a); }
