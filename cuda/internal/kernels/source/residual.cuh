// What some models do to rows besides adding and norming them.
#pragma once

template <bool WHOLE>
DEVICE void load_branch(const Prepare& a, Quad (&sums)[BATCH], int col, int n) {
  if (a.mixture.slots) a.mixture.load<WHOLE>(sums, a.sums, blockIdx.x, col, 4 * blockDim.x, n);
  else a.sums.load<WHOLE>(sums, blockIdx.x, col, 4 * blockDim.x, n);
}

// A thread has the same columns here as in prepare_run, which therefore reads only what it wrote itself.
template <bool WHOLE>
DEVICE void add_normed_run(const Prepare& a, int start, int end) {
  const int row = blockIdx.x, gap = 4 * blockDim.x, first = start + 4 * threadIdx.x;
  const bool held = a.after.weight && a.run <= BATCH * gap;
  Quad sums[BATCH];
  float scale = 1;
  if (a.after.weight) {
    float squares = 0;
    for (int col = first; col < end; col += BATCH * gap) {
      load_branch<WHOLE>(a, sums, col, end - col);
#pragma unroll
      for (int i = 0; i < BATCH * 4; i++) squares = fmaf(sums[i / 4].x[i % 4], sums[i / 4].x[i % 4], squares);
    }
    scale = a.after.scale(across_block(squares, Add()));
  }
  for (int col = first; col < end; col += BATCH * gap) {
    if (!held) load_branch<WHOLE>(a, sums, col, end - col);
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const int at = col + i * gap;
      if (a.after.weight) sums[i] = sums[i] * scale * Quad::load<WHOLE>(a.after.weight + at - start, end - at);
      sums[i] = (Quad::load<WHOLE>(a.x.row(row) + at, end - at) + sums[i]) * a.scale;
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const int at = col + i * gap;
      sums[i].store(a.x.row(row) + at, end - at);
      if (a.copy.data) sums[i].store(a.copy.row(row) + at, end - at);
    }
  }
  if (a.out.data) prepare_run<WHOLE>(a, row, start, end, false);
}

// This finishes x as (x + after(sums)) · scale. If there is an out, it goes on as prepare does, with a norm of the same size.
KERNEL(add_normed, Prepare, 512, 1) {
  release_next();
  const int start = blockIdx.y * a.run, end = min(start + a.run, a.x.cols);
  if (a.after.weight && 32 * threadIdx.x < a.run) prefetch_line(a.after.weight + 32 * threadIdx.x);
  if (a.norm.weight && 32 * threadIdx.x < a.run) prefetch_line(a.norm.weight + 32 * threadIdx.x);
  await_previous();
  const u64 addresses = u64(a.x.row(blockIdx.x)) | u64(a.after.weight) | u64(a.norm.weight);
  if (a.sums.aligned() && (addresses | (start | end) * sizeof(float)) % sizeof(Quad) == 0) add_normed_run<true>(a, start, end);
  else add_normed_run<false>(a, start, end);
  for (int col = a.x.cols + threadIdx.x; col < a.padded; col += blockDim.x) a.out.store(blockIdx.x, col, 0);
}

struct Activate {
  View x, gate;
  Operand next;  // optional: x again, for the product that follows
  Activation activation;
};

KERNEL(activate, Activate, 256, 1) {
  begin();
  const int col = thread_in_row();
  if (col >= a.x.cols) return;
  float& x = a.x.row(blockIdx.x)[col];
  x = a.activation(a.gate.row(blockIdx.x)[col], x);
  if (a.next.data) a.next.store(blockIdx.x, col, x);
}

struct Cap {
  View x;
  float limit;
  int unused;
};

KERNEL(cap, Cap, 256, 1) {
  begin();
  const int col = thread_in_row();
  if (col >= a.x.cols) return;
  float& x = a.x.row(blockIdx.x)[col];
  x = a.limit * (2 * sigmoid(2 * x / a.limit) - 1);
}
