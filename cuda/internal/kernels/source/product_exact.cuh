// Matrix products in float32, without tensor cores.
#pragma once

constexpr int EXACT_WIDTH = 16, EXACT_LANES = 8;

// Eight lanes share a row, and each sums every eighth quad of columns.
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
  release_next();
  const Weights& w = a.pieces[0];
  // A router's few rows wait for little but memory's latency.
  for (int col = 32 * threadIdx.x; N == 2 && !a.experts && !w.gated && col < w.cols; col += 32 * blockDim.x)
    for (int n = 0; n < N; n++) prefetch_line(w.exact(min(int(blockIdx.y) * N + n, w.channels - 1), col));
  await_previous();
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
      const int bias = expert * (w.channels << w.gated) + channel;
      float value = sums[n] + (a.bias ? a.bias[bias] : 0);
      if (w.gated) {
        const float up = sums[n | 1] + (a.bias ? a.bias[bias + w.channels] : 0);
        value = a.activation.limit == 0 ? swiglu(value, up) : a.activation(value, up);
      }
      if (a.out.data) a.out.row(row)[channel] = value;
      else a.next.store(row, channel, value);
    }
  }
}

KERNEL(product_exact, Product, EXACT_WIDTH * EXACT_LANES, 1) { exact_product<2>(a); }
KERNEL(product_exact_wide, Product, EXACT_WIDTH * EXACT_LANES, 1) { exact_product<8>(a); }
