// Operations on single rows.
#pragma once

// A Mixture makes each row the weighted sum of some rows of a product, which are its experts' results.
struct Mixture {
  const int* slots;  // [row, chosen]; null for no mixture
  const float* weights;
  int chosen, unused;

  template <bool WHOLE, int N>
  DEVICE void load(Quad (&sums)[N], const Sums& results, int row, int col, int gap, int n) const {
    constexpr int TOGETHER = 8;
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = {};
    for (int first = 0; first < chosen; first += TOGETHER) {
#pragma unroll
      for (int rank = first; rank < first + TOGETHER; rank++) {
        const int at = row * chosen + min(rank, chosen - 1);
        const float* from = results.data + u64(slots[at]) * results.stride + col;
#pragma unroll
        for (int i = 0; i < N; i++) sums[i] = sums[i] + Quad::load<WHOLE>(from + i * gap, rank < chosen ? n - i * gap : 0) * weights[at];
      }
    }
  }
};

struct Prepare {
  Sums sums;  // if any, they are first stored in x, or added to it
  Mixture mixture;
  View x;
  View copy;  // optional: a second place for the finished x
  Norm norm;
  Norm after;          // optional: of the sums, for add_normed
  Operand out;         // optional
  View normed;         // optional: a second place for out, in float32
  const int* sources;  // optional: the row of x for each row of out; negative for none
  int add;
  int run;     // columns for one block, which are the norm's if there is one
  int padded;  // columns of out; those past x's are zeroed
  float scale;  // of the finished x, for add_normed
};

constexpr int BATCH = 2;  // quads that a thread takes at once

// Loads this thread's next columns of x, after finishing the product that they wait for.
template <bool WHOLE>
DEVICE void load_batch(const Prepare& a, Quad (&values)[BATCH], int row, int col, int n, bool finish) {
  const int gap = 4 * blockDim.x;
  float* x = a.x.row(row) + col;
#pragma unroll
  for (int i = 0; i < BATCH; i++) values[i] = Quad::load<WHOLE>(x + i * gap, !finish || a.add ? n - i * gap : 0);
  if (!finish) return;
  Quad sums[BATCH];
  if (a.mixture.slots) a.mixture.load<WHOLE>(sums, a.sums, row, col, gap, n);
  else a.sums.load<WHOLE>(sums, row, col, gap, n);
#pragma unroll
  for (int i = 0; i < BATCH; i++) (values[i] = values[i] + sums[i]).store(x + i * gap, n - i * gap);
  if (!a.copy.data) return;
#pragma unroll
  for (int i = 0; i < BATCH; i++) values[i].store(a.copy.row(row) + col + i * gap, n - i * gap);
}

template <bool WHOLE>
DEVICE void prepare_run(const Prepare& a, int row, int start, int end, bool finish) {
  const int gap = 4 * blockDim.x, first = start + 4 * threadIdx.x;
  const bool held = a.norm.weight && a.run <= BATCH * gap;  // the first sweep leaves all values in registers
  Quad values[BATCH];
  float scale = 1;
  if (a.norm.weight) {
    float squares = 0;
    for (int col = first; col < end; col += BATCH * gap) {
      load_batch<WHOLE>(a, values, row, col, end - col, finish);
#pragma unroll
      for (int i = 0; i < BATCH * 4; i++) squares = fmaf(values[i / 4].x[i % 4], values[i / 4].x[i % 4], squares);
    }
    scale = a.norm.scale(across_block(squares, Add()));
  }
  for (int col = first; col < end; col += BATCH * gap) {
    if (!held) load_batch<WHOLE>(a, values, row, col, end - col, finish && !a.norm.weight);
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (a.norm.weight) values[i] = values[i] * scale * Quad::load<WHOLE>(a.norm.weight + col - start + i * gap, end - col - i * gap);
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      if (a.out.data) a.out.store(blockIdx.x, col + i * gap, values[i], end - col - i * gap);
      if (a.normed.data) values[i].store(a.normed.row(blockIdx.x) + col + i * gap, end - col - i * gap);
    }
  }
}

// prepare is all that lies between two products: it finishes one, adds the residual, norms, and rounds for the
// next. With parts left out it is also Norm, Copy and Gather.
KERNEL(prepare, Prepare, 512, 2) {
  release_next();
  const int start = blockIdx.y * a.run, end = min(start + a.run, a.x.cols);
  if (a.norm.weight && 32 * threadIdx.x < a.run) prefetch_line(a.norm.weight + 32 * threadIdx.x);
  await_previous();
  const int row = a.sources ? a.sources[blockIdx.x] : blockIdx.x;
  if (row < 0) return;
  if (a.sums.aligned() && (u64(a.x.row(row)) | u64(a.norm.weight) | (start | end) * sizeof(float)) % sizeof(Quad) == 0)
    prepare_run<true>(a, row, start, end, a.sums.data);
  else
    prepare_run<false>(a, row, start, end, a.sums.data);
  if (end < a.x.cols) return;
  for (int col = end + threadIdx.x; col < a.padded; col += blockDim.x) a.out.store(blockIdx.x, col, 0);
}

// This is prepare, bit for bit, as it comes twice in a layer: it adds sums without a bias to a row, and norms all of it.
// Everything is aligned, and a thread has N quads. A pass of few rows waits for each of its loads and branches in turn,
// so it has as few as it can.
template <int N>
DEVICE void add_and_norm_row(const Prepare& a) {
  __shared__ Quad warps[4];
  release_next();
  const int row = blockIdx.x, first = 4 * threadIdx.x, gap = 4 * blockDim.x, n = a.x.cols - first;
  const int terms = a.mixture.slots ? a.mixture.chosen : a.sums.splits;
  float* const x = a.x.row(row) + first;
  Quad weights[N], values[N], sums[N] = {};
#pragma unroll
  for (int i = 0; i < N; i++) weights[i] = Quad::load<true>(a.norm.weight + first + i * gap, n - i * gap);
  if (threadIdx.x < 4) warps[threadIdx.x] = {};
  __syncthreads();
  await_previous();
#pragma unroll
  for (int i = 0; i < N; i++) values[i] = Quad::load<true>(x + i * gap, n - i * gap);
  constexpr int TOGETHER = N > 2 ? 2 : 4;
#pragma unroll 1
  for (int done = 0; done < terms; done += TOGETHER) {
    Quad parts[TOGETHER][N];
    float shares[TOGETHER];
#pragma unroll
    for (int t = 0; t < TOGETHER; t++) {
      const int term = min(done + t, terms - 1), at = row * terms + term;
      const float* from = a.sums.data + u64(a.mixture.slots ? a.mixture.slots[at] : row) * a.sums.stride + term * a.sums.split_stride + first;
      shares[t] = a.mixture.slots ? a.mixture.weights[at] : 1;
#pragma unroll
      for (int i = 0; i < N; i++) parts[t][i] = Quad::load<true>(from + i * gap, done + t < terms ? n - i * gap : 0);
    }
#pragma unroll
    for (int i = 0; i < TOGETHER * N; i++) sums[i % N] = sums[i % N] + parts[i / N][i % N] * shares[i / N];
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < N; i++) {
    values[i] = values[i] + sums[i];
    if (i * gap < n) *reinterpret_cast<Quad*>(x + i * gap) = values[i];
    if (i * gap < n && a.copy.data) *reinterpret_cast<Quad*>(a.copy.row(row) + first + i * gap) = values[i];
#pragma unroll
    for (int j = 0; j < 4; j++) squares = fmaf(values[i].x[j], values[i].x[j], squares);
  }
  squares = across_lanes(squares, Add());
  if (lane() == 0) warps[warp() / 4].x[warp() % 4] = squares;
  __syncthreads();
  squares = 0;
#pragma unroll
  for (int i = 0; i < 16; i++) squares += warps[i / 4].x[i % 4];
  const float scale = a.norm.scale(squares);
#pragma unroll
  for (int i = 0; i < N; i++) {
    const int col = first + i * gap;
    const Quad normed = values[i] * scale * weights[i];
    if (i * gap < n && a.normed.data) *reinterpret_cast<Quad*>(a.normed.row(row) + col) = normed;
    if (i * gap < n && a.out.exact) *reinterpret_cast<Quad*>(a.out.exactly(row, col)) = normed;
    if (i * gap < n && !a.out.exact) *reinterpret_cast<u64*>(a.out.rounded(row, col)) = normed.rounded();
  }
}

KERNEL(add_and_norm, Prepare, 512, 2) { add_and_norm_row<2>(a); }
KERNEL(add_and_norm_long, Prepare, 512, 2) { add_and_norm_row<3>(a); }

struct Reorder {
  Operand out, in;
  const int* order;    // [expert, column of out]
  const int* experts;  // optional: of each block of rows; negative for none
  int cols, width;
};

// Puts an operand's columns in the order of sorted weights.
KERNEL(reorder, Reorder, 256, 1) {
  begin();
  const int row = blockIdx.x, col = thread_in_row(), expert = a.experts ? a.experts[row / a.width] : 0;
  if (expert < 0 || col >= (a.cols + STEP - 1) / STEP * STEP) return;
  *a.out.rounded(row, col) = col < a.cols ? *a.in.rounded(row, a.order[expert * a.cols + col]) : 0;
}

constexpr int MAX_COPIES = 64, COPY_THREADS = 256, COPY_BLOCK = 4096;

struct CopyRuns {
  struct Run {
    unsigned* to;
    const unsigned* from;
    long long count;
  } runs[MAX_COPIES];
};

KERNEL(copy_runs, CopyRuns, COPY_THREADS, 1) {
  begin();
  const CopyRuns::Run run = a.runs[blockIdx.y];
  const long long first = (long long)blockIdx.x * COPY_BLOCK + threadIdx.x;
  unsigned values[COPY_BLOCK / COPY_THREADS];
#pragma unroll
  for (int i = 0; i < COPY_BLOCK / COPY_THREADS; i++) values[i] = first + i * COPY_THREADS < run.count ? run.from[first + i * COPY_THREADS] : 0;
#pragma unroll
  for (int i = 0; i < COPY_BLOCK / COPY_THREADS; i++)
    if (first + i * COPY_THREADS < run.count) run.to[first + i * COPY_THREADS] = values[i];
}

struct Gate {
  View x, gate;
  Operand next;  // optional: x again, for the product that follows
};

KERNEL(gate, Gate, 256, 1) {
  begin();
  const int col = thread_in_row();
  if (col >= a.x.cols) return;
  const float value = a.x.row(blockIdx.x)[col] *= sigmoid(a.gate.row(blockIdx.x)[a.gate.cols == 1 ? 0 : col]);
  if (a.next.data) a.next.store(blockIdx.x, col, value);
}

struct Stream {
  const float4* data;
  u64 count;
  float* sink;  // null, which the compiler cannot know
};

// Reads memory as fast as it goes, for benchmarks.
KERNEL(stream, Stream, 256, 1) {
  begin();
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const float4 x = a.data[min((blockIdx.x * u64(8) + i) * blockDim.x + threadIdx.x, a.count - 1)];
    sum += x.x + x.y + x.z + x.w;
  }
  if (sum == 1 && a.sink) *a.sink = sum;
}
