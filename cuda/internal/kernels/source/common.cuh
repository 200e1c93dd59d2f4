// What all kernels share. Every struct that a kernel takes has a twin in Go, with the same members in order.
#pragma once

typedef unsigned long long u64;
typedef unsigned short u16;

#define MINUS_INFINITY __uint_as_float(0xff800000u)
#define NOT_A_NUMBER __uint_as_float(0x7fffffffu)
constexpr unsigned WARP = 0xffffffffu;

// Kernels with nothing to prefetch start with this.
DEVICE void begin() {
  release_next();
  await_previous();
}

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return threadIdx.x / 32; }
DEVICE int thread_in_row() { return blockIdx.y * blockDim.x + threadIdx.x; }

struct View {
  float* data;
  int stride, cols;

  DEVICE float* row(int r) const { return data + u64(r) * stride; }
};

struct Norm {
  const float* weight;  // null for none
  int cols;
  float epsilon;

  DEVICE float scale(float squares) const { return 1 / sqrtf(squares / cols + epsilon); }
};

// A Quad is four adjacent columns, of which the first n exist.
struct alignas(16) Quad {
  float x[4];

  // If WHOLE, n is never 1 to 3 and from is a multiple of 16 bytes.
  template <bool WHOLE>
  static DEVICE Quad load(const float* from, int n) {
    if (WHOLE) return n > 0 ? *reinterpret_cast<const Quad*>(from) : Quad{};
    return {n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, n > 3 ? from[3] : 0};
  }

  DEVICE void store(float* to, int n) const {
    if (n >= 4 && u64(to) % sizeof(Quad) == 0) return void(*reinterpret_cast<Quad*>(to) = *this);
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (i < n) to[i] = x[i];
  }

  DEVICE u64 rounded() const { return to_bf16(x[0]) | u64(to_bf16(x[1])) << 16 | u64(to_bf16(x[2])) << 32 | u64(to_bf16(x[3])) << 48; }
  DEVICE Quad operator+(const Quad& b) const { return {x[0] + b.x[0], x[1] + b.x[1], x[2] + b.x[2], x[3] + b.x[3]}; }
  DEVICE Quad operator*(const Quad& b) const { return {x[0] * b.x[0], x[1] * b.x[1], x[2] * b.x[2], x[3] * b.x[3]}; }
  DEVICE Quad operator*(float b) const { return *this * Quad{b, b, b, b}; }
};

// Sums is a product whose splits, at most eight, are yet to be added up. A plain tensor is one split.
struct Sums {
  const float *data, *bias;
  u64 split_stride;
  int stride, splits;

  DEVICE bool aligned() const { return (u64(data) | u64(bias) | (split_stride | stride) * sizeof(float)) % sizeof(Quad) == 0; }

  // Loads come in fours, so that they are in flight together.
  template <bool WHOLE>
  DEVICE Quad four(Quad sum, const float* from, int first, int n) const {
#pragma unroll
    for (int s = first; s < first + 4; s++) sum = sum + Quad::load<WHOLE>(from + s * split_stride, s < splits ? n : 0);
    return sum;
  }

  template <bool WHOLE, int N>
  DEVICE void load(Quad (&sums)[N], int row, int col, int gap, int n) const {
    const float* from = data + u64(row) * stride + col;
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = four<WHOLE>({}, from + i * gap, 0, n - i * gap);
    if (splits <= 4 && !bias) return;
#pragma unroll
    for (int i = 0; i < N; i++)
      sums[i] = four<WHOLE>(sums[i], from + i * gap, 4, n - i * gap) + Quad::load<WHOLE>(bias + col + i * gap, bias ? n - i * gap : 0);
  }
};

// A tile has rows of STEP bfloat16 values. Each row's eight 16-byte pieces are permuted as tensor cores expect,
// so that tiles are copied to shared memory as they are.
constexpr int STEP = 64;
constexpr int PANEL = 64;  // output channels in a tile of weights

DEVICE int swizzle(int row, int col) { return row * STEP + (col ^ (row & 7) << 3); }

// An Operand is a product's input: float32 rows, or a tile of all rows for each STEP columns.
struct Operand {
  void* data;
  int stride;  // of rows if exact, and otherwise the rows in a tile
  int exact;

  DEVICE float* exactly(int row, int col) const { return static_cast<float*>(data) + u64(row) * stride + col; }
  DEVICE u16* rounded(int row, int col) const { return static_cast<u16*>(data) + u64(col / STEP) * stride * STEP + swizzle(row, col % STEP); }

  DEVICE void store(int row, int col, float value) const {
    if (exact) *exactly(row, col) = value;
    else *rounded(row, col) = to_bf16(value);
  }

  DEVICE void store(int row, int col, const Quad& q, int n) const {
    if (exact) return q.store(exactly(row, col), n);
    const u64 packed = q.rounded();
    if (n >= 4 && col % 4 == 0) return void(*reinterpret_cast<u64*>(rounded(row, col)) = packed);
    for (int i = 0; i < min(n, 4); i++) *rounded(row, col + i) = packed >> 16 * i;
  }
};

DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
DEVICE float silu(float x) { return x / (1 + expf(-x)); }

struct Activation {
  float slope, cubic, limit, shift;  // all 0 for SwiGLU, which has a shorter way

  DEVICE float operator()(float gate, float up) const {
    const float g = fminf(gate, limit), u = fminf(fmaxf(up, -limit), limit);
    return __fdividef(g, 1 + __expf(-g * fmaf(g * g, cubic, slope))) * (u + shift);
  }
};

struct Add {
  template <class T>
  DEVICE T operator()(T a, T b) const { return a + b; }
};

struct Larger {
  DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  template <class T>
  DEVICE T operator()(T a, T b) const { return a > b ? a : b; }
};

// Combines the values of each LANES adjacent lanes, and gives all of them the result.
template <int LANES = 32, class T, class Combine>
DEVICE T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(WARP, value, distance));
  return value;
}

template <class T, class Combine>
DEVICE T across_block(T value, Combine combine) {
  __shared__ T warps[32];
  value = across_lanes(value, combine);
  if (blockDim.x == 32) return value;
  __syncthreads();
  if (lane() == 0) warps[warp()] = value;
  __syncthreads();
  value = warps[0];
  for (int w = 1; w < blockDim.x / 32; w++) value = combine(value, warps[w]);
  return value;
}
