// Copies, norms and gates. An item is a row.

struct Copy {
  View out, in;
  const device int* sources;  // optional: the row of `in` for each row of `out`
  int source_rows;
};

// Copies bits, since the elements may be integers.
inline void copy_element(constant Copy& a, Place at) {
  const int source = a.sources != nullptr ? a.sources[at.item] : at.item;
  if (at.index >= a.out.cols || source < 0 || source >= a.source_rows) return;
  reinterpret_cast<device uint*>(row_of(a.out, at.item))[at.index] = reinterpret_cast<device uint*>(row_of(a.in, source))[at.index];
}
KERNEL(copy_rows, Copy, copy_element)

struct Fill {
  device uint4* out;
  const device uint4* in;  // null for zeros
  int count;
};

inline void fill_element(constant Fill& a, Place at) {
  if (at.index < a.count) a.out[at.index] = a.in != nullptr ? a.in[at.index] : uint4(0u);
}
KERNEL(fill_buffer, Fill, fill_element)

// Reads `in` for a benchmark. `out` is null, which the compiler cannot know.
inline void stream_element(constant Fill& a, Place at) {
  const uint4 x = a.in[min(at.index, a.count - 1)];
  if ((x.x ^ x.y ^ x.z ^ x.w) == 1u && a.out != nullptr) *a.out = x;
}
KERNEL(stream_buffer, Fill, stream_element)

struct Normalize {
  View out, in;
  View gate;  // optional: the result is multiplied by its SiLU
  Norm norm;
  int add;
  float scale;  // of the sum, if it adds
};

// One threadgroup norms each run of columns, which is a part.
inline void norm_run(constant Normalize& a, threadgroup float* sums, Place at) {
  const int first = at.part * a.norm.size;
  const device float* x = row_of(a.in, at.item) + first;
  float squares = 0.0f;
  for (int i = at.member; i < a.norm.size; i += at.members) squares = fma(x[i], x[i], squares);
  squares = simd_sum(squares);
  if (at.lane == 0) sums[at.simd] = squares;
  threadgroup_barrier(mem_flags::mem_threadgroup);  // every sum is there
  const float scale = norm_scale(a.norm, simd_sum(at.lane * LANES < at.members ? sums[at.lane] : 0.0f));
  for (int i = at.member; i < a.norm.size; i += at.members) {
    const float y = x[i] * scale * a.norm.weight[i];
    device float* out = row_of(a.out, at.item) + first + i;
    if (a.add != 0) *out = (*out + y) * a.scale;
    else *out = a.gate.data != nullptr ? y * silu(row_of(a.gate, at.item)[first + i]) : y;
  }
}
SHARING_KERNEL(norm_rows, Normalize, norm_run)

struct Gate {
  View x, gate;
};

inline void gate_element(constant Gate& a, Place at) {
  if (at.index >= a.x.cols) return;
  row_of(a.x, at.item)[at.index] *= sigmoid(row_of(a.gate, at.item)[a.gate.cols == 1 ? 0 : at.index]);
}
KERNEL(gate_rows, Gate, gate_element)

struct Activate {
  View x, gate;
  Activation activation;
};

inline void activate_element(constant Activate& a, Place at) {
  if (at.index >= a.x.cols) return;
  device float* x = row_of(a.x, at.item) + at.index;
  *x = activate(a.activation, row_of(a.gate, at.item)[at.index], *x);
}
KERNEL(activate_rows, Activate, activate_element)

struct Scale {
  View x;
  View in;  // optional: it is added first
  float scale;
  int cap;  // The scale is the limit of a tanh instead.
};

inline void scale_element(constant Scale& a, Place at) {
  if (at.index >= a.x.cols) return;
  device float* x = row_of(a.x, at.item) + at.index;
  const float y = a.in.data != nullptr ? *x + row_of(a.in, at.item)[at.index] : *x;
  *x = a.scale * (a.cap != 0 ? 2.0f * sigmoid(2.0f * y / a.scale) - 1.0f : y);
}
KERNEL(scale_rows, Scale, scale_element)
