// Mixtures of experts. Rows are sorted into blocks of one expert each, for the ordinary product.
#pragma once

constexpr int MAX_EXPERTS = 4096, ROUTE_WARPS = 16;

struct Route {
  Sums sums;
  View logits;     // takes the sums, unless it is them
  View in;         // optional: rows to round for the experts
  Operand rounded;
  int* slots;      // [row, chosen]: first each choice's expert, and then where it is computed
  float* weights;  // likewise
  int* sources;    // the row in each slot, or −1; null if every block of slots takes all rows
  int* experts;    // the expert of each block of slots, or −1
  const float* scales;  // optional: of each expert's weight
  int rows, chosen, renormalize;
  int blocks, width;
  int unused;
};

// RouterLogits are a lane's share of a row's. It holds its first four, which for most models are all.
template <bool WHOLE>
struct RouterLogits {
  const Route& a;
  const int row;
  const Quad held = load(lane() * 4);

  DEVICE Quad load(int col) const {
    Quad logits[1];
    a.sums.load<WHOLE>(logits, row, col, 0, a.logits.cols - col);
    return logits[0];
  }

  template <class Visit>
  DEVICE void each(Visit visit) const {
    for (int col = lane() * 4; col < a.logits.cols; col += 128) {
      const Quad logits = col < 128 ? held : load(col);
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (col + i < a.logits.cols) visit(col + i, logits.x[i]);
    }
  }
};

// A warp chooses one row's experts, likeliest first, and gives them their weights.
template <bool WHOLE>
DEVICE void choose_experts(const Route& a, int row) {
  const RouterLogits<WHOLE> logits = {a, row};
  u64 last = ~0ull;
  float largest = 0, mass = 0, mine = 0;
  int my_expert = 0;
  for (int rank = 0; rank < a.chosen; rank++) {
    u64 best = 0;
    logits.each([&](int expert, float logit) { best = make_key(logit, expert) < last ? max(best, make_key(logit, expert)) : best; });
    const unsigned upper = __reduce_max_sync(WARP, unsigned(best >> 32));
    last = u64(upper) << 32 | __reduce_max_sync(WARP, best >> 32 == upper ? unsigned(best) : 0);
    if (rank == 0) largest = key_logit(last);
    const float weight = expf(key_logit(last) - largest);
    mass += weight;
    if (rank % 32 == lane()) a.slots[row * a.chosen + rank] = key_id(last), a.weights[row * a.chosen + rank] = mine = weight, my_expert = key_id(last);
  }
  float all = 0;
  logits.each([&](int expert, float logit) {
    all += relative_mass(logit, largest, 1);
    if (a.logits.data != a.sums.data) a.logits.row(row)[expert] = logit;
  });
  if (!a.renormalize) mass = across_lanes(all, Add());
  for (int at = row * a.chosen + lane(); at < (row + 1) * a.chosen; at += 32) {
    if (a.chosen > 32) mine = a.weights[at], my_expert = a.slots[at];
    a.weights[at] = a.scales ? mine / mass * a.scales[my_expert] : mine / mass;
  }
}

// Which slot a row gets varies from run to run, and has no bearing on its result.
DEVICE void group_choices(const Route& a) {
  __shared__ int counts[MAX_EXPERTS], starts[MAX_EXPERTS], used;
  const int count = a.rows * a.chosen;
  for (int i = threadIdx.x; i < a.logits.cols; i += blockDim.x) counts[i] = 0;
  for (int i = threadIdx.x; a.sources && i < a.blocks * a.width; i += blockDim.x) a.sources[i] = -1;
  if (threadIdx.x == 0) used = 0;
  __syncthreads();
  const int first_choice = threadIdx.x < count ? a.slots[threadIdx.x] : 0;
  auto choice = [&](int i) { return i < blockDim.x ? first_choice : a.slots[i]; };
  for (int i = threadIdx.x; i < count; i += blockDim.x) atomicAdd(&counts[choice(i)], 1);
  __syncthreads();
  for (int expert = threadIdx.x; expert < a.logits.cols; expert += blockDim.x) {
    if (counts[expert] == 0) continue;
    const int blocks = (counts[expert] + a.width - 1) / a.width, first = atomicAdd(&used, blocks);
    for (int i = 0; i < blocks; i++) a.experts[first + i] = expert;
    starts[expert] = first * a.width;
  }
  __syncthreads();
  for (int i = used + threadIdx.x; i < a.blocks; i += blockDim.x) a.experts[i] = -1;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int row = i / a.chosen, slot = a.sources ? atomicAdd(&starts[choice(i)], 1) : starts[choice(i)] + row;
    a.slots[i] = slot;
    if (a.sources) a.sources[slot] = row;
  }
}

// If one block has all rows, it groups their choices too. The blocks beside the first column each round a row.
KERNEL(route, Route, ROUTE_WARPS * 32, 1) {
  begin();
  if (blockIdx.y > 0) {
    const int row = (blockIdx.y - 1) * gridDim.x + blockIdx.x, padded = (a.in.cols + STEP - 1) / STEP * STEP;
#pragma unroll 4
    for (int col = 4 * threadIdx.x; row < a.rows && col < padded; col += 4 * blockDim.x)
      *reinterpret_cast<u64*>(a.rounded.rounded(row, col)) = Quad::load<false>(a.in.row(row) + col, a.in.cols - col).rounded();
    return;
  }
  const int row = blockIdx.x * ROUTE_WARPS + warp();
  if (row < a.rows) a.sums.aligned() && a.logits.cols % 4 == 0 ? choose_experts<true>(a, row) : choose_experts<false>(a, row);
  if (gridDim.x == 1) group_choices(a);
}

KERNEL(group, Route, 1024, 1) {
  begin();
  group_choices(a);
}
