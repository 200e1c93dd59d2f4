// A drafter's candidates, and their scores after each candidate of the row before.
#pragma once

struct RowNoise {
  float temperature;
  unsigned key_low, key_high;

  DEVICE float of(int token) const { return temperature > 0 ? temperature * gumbel_of(u64(key_high) << 32 | key_low, token) : 0; }
};

struct Pairs {
  const int* ids;
  const float *log_probs, *predecessors, *successors;
  const RowNoise* noise;
  unsigned* children;
  int depth, width, rank, keep;
};

// A block takes a row, a warp a predecessor, and a lane a candidate.
KERNEL(pairs, Pairs, 1024, 1) {
  begin();
  __shared__ float successors[32][33];
  const int row = blockIdx.x, place = threadIdx.x / 32, own = row * a.width + min(place, a.width - 1);
  const int before = row % a.depth ? own - a.width : gridDim.x * a.width + row / a.depth;
  const bool real = lane() < a.width;
  const int pick = row * a.width + (real ? lane() : 0);
  float bias = 0;
  for (int first = 0; first < a.rank; first += 32) {
    const int col = first + lane();
    const float code = col < a.rank ? a.predecessors[u64(before) * a.rank + col] : 0;
    __syncthreads();
    successors[place][lane()] = col < a.rank ? a.successors[u64(own) * a.rank + col] : 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 32; i++) bias = fmaf(__shfl_sync(WARP, code, i), successors[lane()][i], bias);
  }
  const float log_prob = real ? a.log_probs[pick] : MINUS_INFINITY;
  const float score = log_prob + bias + a.noise[row].of(a.ids[pick]);
  const float chance = fminf(fmaxf(expf(score - log_sum_exp(score) + fminf(log_sum_exp(log_prob), 0)), 0), 1);
  const unsigned child = real ? (__float_as_uint(chance) & ~31u) | (31 - lane()) : 31 - lane();
  int better = 0;
#pragma unroll
  for (int i = 0; i < 32; i++) better += __shfl_sync(WARP, child, i) > child;
  if (place < a.width && better < a.keep) a.children[u64(own) * a.keep + better] = child;
}
