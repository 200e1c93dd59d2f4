// Stands in for CUDA's built-ins and the kernels' inline PTX, as the PTX manual describes them.
// It has no warpgroup instructions, so the kernels take their path for Ampere.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <xmmintrin.h>

#include "fibers.h"

struct dim3 { unsigned x, y, z; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

inline dim3 gridDim, blockDim, blockIdx;
#define threadIdx (dim3{unsigned(fibers::index()), 0, 0})

struct Kernel {
  void (*body)(const void*);
  size_t argument_bytes;
  unsigned most_threads, most_shared = 48 << 10;
};
inline std::map<std::string, Kernel> kernels;

#define DEVICE inline
#define __shared__ static
#define KERNEL(name, Arguments, threads, blocks)                                                       \
  static void kernel_##name(const Arguments& a);                                                       \
  static Kernel& listed_##name = kernels[#name] = {                                                    \
      [](const void* a) { kernel_##name(*static_cast<const Arguments*>(a)); }, sizeof(Arguments), threads}; \
  static void kernel_##name(const Arguments& a)

template <class To, class From>
To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

using std::max;
using std::min;
inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline float __fdividef(float a, float b) { return a / b; }
#define __expf expf
inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int atomicAdd(int* to, int n) { return (*to += n) - n; }
inline void atomicOr(unsigned* to, unsigned bits) { *to |= bits; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned bytes = 0;
  for (int i = 0; i < 4; i++) bytes |= ((low | (unsigned long long)high << 32) >> (choices >> 4 * i & 7) * 8 & 255) << 8 * i;
  return bytes;
}
inline void __syncthreads() { fibers::block_barrier(); }
inline void __syncwarp() { fibers::group_barrier(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) { return fibers::exchange(value)[fibers::lane() ^ distance]; }

template <class T>
T __shfl_sync(unsigned, T value, int lane) { return fibers::exchange(value)[lane]; }

inline unsigned __reduce_max_sync(unsigned, unsigned value) {
  const auto values = fibers::exchange(value);
  for (int lane = 0; lane < 32; lane++) value = max(value, values[lane]);
  return value;
}

inline char* dynamic_shared;
inline char* shared_memory() { return dynamic_shared; }
inline char* held_shared_memory() { return dynamic_shared; }
inline void meet_from_anywhere() { __syncthreads(); }
inline void pause(int) {}
inline void release_next() {}
inline void await_previous() {}
inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

inline unsigned short to_bf16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline unsigned to_f16_pair(float low, float high) {
  return bits_as<unsigned short>(_Float16(low)) | unsigned(bits_as<unsigned short>(_Float16(high))) << 16;
}

// A double holds the product exactly, and the sum too unless the terms lie very far apart.
inline unsigned fma_bf16_pair(unsigned a, unsigned b, unsigned c) {
  auto half = [&](int shift) {
    auto widen = [&](unsigned x) { return double(__uint_as_float(x >> shift << 16)); };
    const auto bits = bits_as<unsigned long long>(widen(a) * widen(b) + widen(c));
    const unsigned long long rounded = (bits + (1ull << 44) - 1 + (bits >> 45 & 1)) >> 45 << 45;
    return unsigned(to_bf16(float(bits_as<double>(rounded)))) << shift;
  };
  return half(0) | half(16);
}

inline float from_f16(unsigned short h) { return bits_as<_Float16>(h); }

inline unsigned fma_f16_pair(unsigned a, unsigned b, unsigned c) {
  auto half = [&](int shift) { return from_f16(a >> shift) * from_f16(b >> shift) + from_f16(c >> shift); };
  return to_f16_pair(half(0), half(16));
}

inline unsigned both_halves(unsigned x, int half) { return (x >> 16 * half & 0xffff) * 0x10001; }
inline unsigned mask_and_set(unsigned x, unsigned mask, unsigned set) { return (x & mask) | set; }

inline void prefetch_line(const void* p) { (void)*static_cast<const volatile char*>(p); }

inline void add_pair(float* to, float x, float y) { to[0] += x, to[1] += y; }

// These trap on an address that is not aligned, as the card does.
inline void copy_now(void* to, const void* from) {
  _mm_store_ps(static_cast<float*>(to), from ? _mm_load_ps(static_cast<const float*>(from)) : _mm_setzero_ps());
}

// A copy spoils its destination at once and lands as late as it may, so that a missing wait or barrier shows.
struct Copy { void* to; const void* from; bool word; };
typedef std::vector<Copy> Copies;
inline struct { Copies open, last, due; } copies[1024];

inline void copy_async(void* to, const void* from, bool wanted) {
  std::memset(to, 0xff, 16);
  copies[fibers::index()].open.push_back({to, wanted ? from : nullptr, false});
}

inline void copy_word_async(void* to, const void* from, bool wanted) {
  if (!wanted) return;
  std::memset(to, 0xff, 4);
  copies[fibers::index()].open.push_back({to, from, true});
}

inline void close_copy_group() {
  auto& c = copies[fibers::index()];
  c.due.insert(c.due.end(), c.last.begin(), c.last.end());
  c.last.swap(c.open), c.open.clear();
}

inline void await_all_but_last_copy_group() {
  for (auto [to, from, word] : copies[fibers::index()].due) word ? void(std::memcpy(to, from, 4)) : copy_now(to, from);
  copies[fibers::index()].due.clear();
}

inline void publish_copies() {}

inline void load_matrices(unsigned (&m)[4], const void* row) {
  const auto rows = fibers::exchange(*static_cast<const float4*>(row));
  for (int i = 0; i < 4; i++) std::memcpy(&m[i], &rows[i * 8 + fibers::lane() / 4].x + fibers::lane() % 4, 4);
}

inline void load_matrices_transposed(unsigned (&m)[4], const void* row) {
  struct Row { unsigned short x[8]; };
  const auto rows = fibers::exchange(bits_as<Row>(*static_cast<const float4*>(row)));
  const int first = fibers::lane() % 4 * 2, col = fibers::lane() / 4;
  for (int i = 0; i < 4; i++) m[i] = rows[i * 8 + first].x[col] | unsigned(rows[i * 8 + first + 1].x[col]) << 16;
}

// The first lane to wake multiplies for the whole warp.
template <class Widen>
void mma(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1, Widen widen) {
  struct Fragments { unsigned a[4], b[2]; float* c; };
  static_assert(sizeof(Fragments) == fibers::VALUE_BYTES);
  static bool due[32];
  due[fibers::index() / 32] = due[fibers::index() / 32] || fibers::groups[fibers::index() / 32].meeting.arrived == 31;
  const auto lanes = fibers::exchange(Fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}, c});
  if (!std::exchange(due[fibers::index() / 32], false)) return;
  float left[16][16], right[16][8];
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 8; i++) left[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] = widen(lanes[lane].a[i / 2] >> i % 2 * 16);
    for (int i = 0; i < 4; i++) right[lane % 4 * 2 + i % 2 + i / 2 * 8][lane / 4] = widen(lanes[lane].b[i / 2] >> i % 2 * 16);
  }
  for (int row = 0; row < 16; row++) {
    float sums[8] = {};
    for (int k = 0; k < 16; k++)
      for (int col = 0; col < 8; col++) sums[col] += left[row][k] * right[k][col];
    for (int col = 0; col < 8; col++) lanes[row % 8 * 4 + col / 2].c[row / 8 * 2 + col % 2] += sums[col];
  }
}

inline void mma_f16(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma(c, a, b0, b1, [](unsigned short h) { return float(bits_as<_Float16>(h)); });
}

inline void mma_bf16(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma(c, a, b0, b1, [](unsigned short h) { return __uint_as_float(unsigned(h) << 16); });
}

struct Barrier {
  unsigned phase;
  short count, missing;

  void init(int n) { phase = 0, count = missing = n; }
  void arrive() {
    if (--missing == 0) missing = count, phase++;
  }
  void await(int parity) {
    while (int(phase % 2) == parity) fibers::await_change(&phase);
  }
};

constexpr int FETCHERS = 32;

inline unsigned long long cache_policy(bool) { return 0; }
inline void open_fetch(Barrier&, int) {}
inline void fetch(char* to, const char* from, int bytes, Barrier&, unsigned long long) {
  for (int i = fibers::lane() * 16; i < bytes; i += 32 * 16) copy_now(to + i, from + i);
}
inline void close_fetch(Barrier& done) { done.arrive(); }
inline void finish_fetching() {}

template <int PENDING, int N>
void await_products(float (&)[N]) { __syncwarp(); }
