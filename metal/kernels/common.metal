// What all kernels share. The host joins the files in the order that kernels.go lists them.
//
// A kernel takes one struct of arguments, whose twin is in the Go file of the same name. Its pointers are GPU
// addresses. Sums use fma explicitly and nothing is contracted, so that each instance of a template rounds alike.
#include <metal_stdlib>
using namespace metal;
#pragma STDC FP_CONTRACT OFF

#define LANES 32
#define UNROLL _Pragma("clang loop unroll(full)")

// A Place is a thread's part of a launch. Each item and part has a line of simdgroups, cut into threadgroups.
struct Place {
  int item, part;
  int simd, index;   // of the simdgroup and of the thread, along the line
  int lane, member;  // of the thread, in its simdgroup and in its threadgroup
  int members;
};

inline Place place_of(uint3 group, int simd, int simds, int lane) {
  const int along = int(group.y) * simds + simd;
  return Place{int(group.x), int(group.z), along, along * LANES + lane, lane, simd * LANES + lane, simds * LANES};
}

#define PLACE_PARAMETERS                                                                        \
  uint3 group [[threadgroup_position_in_grid]], uint simd [[simdgroup_index_in_threadgroup]], \
      uint simds [[simdgroups_per_threadgroup]], uint lane [[thread_index_in_simdgroup]]
#define PLACE place_of(group, int(simd), int(simds), int(lane))

#define KERNEL(name, Arguments, ...) \
  kernel void name(constant Arguments& a [[buffer(0)]], PLACE_PARAMETERS) { __VA_ARGS__(a, PLACE); }

#define SHARING_KERNEL(name, Arguments, ...)                                                                         \
  kernel void name(constant Arguments& a [[buffer(0)]], threadgroup float* shared [[threadgroup(0)]], PLACE_PARAMETERS) { \
    __VA_ARGS__(a, shared, PLACE);                                                                                   \
  }

struct View {
  device float* data;
  int stride, cols;
};

inline device float* row_of(constant View& view, int row) { return view.data + long(row) * view.stride; }

struct Norm {
  const device float* weight;  // null for none
  int size;
  float epsilon;
};

inline float norm_scale(constant Norm& norm, float squares) { return rsqrt(squares / float(norm.size) + norm.epsilon); }

inline float simd_squares(const device float* x, int n, int lane) {
  float sum = 0.0f;
  for (int i = lane; i < n; i += LANES) sum = fma(x[i], x[i], sum);
  return simd_sum(sum);
}

inline float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }
inline float silu(float x) { return x * sigmoid(x); }

struct Activation {
  float slope, cubic, limit, shift;  // all 0 for SwiGLU
};

inline float activate(constant Activation& f, float gate, float up) {
  if (f.limit == 0.0f) return silu(gate) * up;
  const float g = fmin(gate, f.limit), u = fmin(fmax(up, -f.limit), f.limit);
  return g * sigmoid(g * fma(g * g, f.cubic, f.slope)) * (u + f.shift);
}

inline float4 load4(const device float* p) { return *reinterpret_cast<const device float4*>(p); }

inline float4 load4(const device half* p) {
  const half4 h = *reinterpret_cast<const device half4*>(p);
  return float4{float(h.x), float(h.y), float(h.z), float(h.w)};
}

struct Span {
  int first, rows, length, certain, hidden_from, hidden_to;
};

// A row's history is in the slots of the same number up to position `straight`. The rest is listed from `path` on.
struct Row {
  int span, slot, position, straight, path;
};

struct Address {
  device uchar* data;
};

// A Pass is the spans, and their buffers of one state.
struct Pass {
  const device Span* spans;
  const device Row* rows;
  const device int* paths;
  const device Address* buffers;
  long buffers_per_span;
};

inline int slot_of(constant Pass& pass, const device Row& row, int position) {
  return position < row.straight ? position : pass.paths[row.path + position - row.straight];
}

template <typename T>
inline device T* buffer_of(constant Pass& pass, int span, int index) {
  return reinterpret_cast<device T*>(pass.buffers[span * pass.buffers_per_span + index].data);
}

// A Replay is the accepted guesses of a fixed state's tape.
struct Replay {
  device float* state;
  device float* tape;
  const device int* guesses;
  int count;
};
