// The types and plain functions of Metal's standard library that the kernels use. There is no overload for
// double or for mixed types, so a call that Metal would find ambiguous fails here too.
#define INFINITY __builtin_inff()
#define VECTOR(type, n) typedef type type##n __attribute__((ext_vector_type(n)))

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
VECTOR(float, 4);
VECTOR(half, 4);
VECTOR(int, 4);
VECTOR(uint, 3);
VECTOR(uint, 4);

// Metal reserves these, so nothing else at file scope may have their names.
typedef struct Reserved quad, complex, imaginary, llong, ullong;

template <class To, class From>
To as_type(From x) {
  static_assert(sizeof(To) == sizeof(From), "as_type keeps the size");
  return (To)x;  // between vectors, a cast keeps the bits
}

namespace metal {

enum class mem_flags { mem_none, mem_device, mem_threadgroup };

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fmax(float a, float b) { return __builtin_fmaxf(a, b); }
inline float fmin(float a, float b) { return __builtin_fminf(a, b); }
inline float fabs(float x) { return __builtin_fabsf(x); }
inline float exp(float x) { return __builtin_expf(x); }
inline float log(float x) { return __builtin_logf(x); }
inline float rsqrt(float x) { return 1.0f / __builtin_sqrtf(x); }

inline float4 fma(float4 a, float4 b, float4 c) {
  return float4{fma(a.x, b.x, c.x), fma(a.y, b.y, c.y), fma(a.z, b.z, c.z), fma(a.w, b.w, c.w)};
}
inline float4 fmax(float4 a, float4 b) { return float4{fmax(a.x, b.x), fmax(a.y, b.y), fmax(a.z, b.z), fmax(a.w, b.w)}; }
inline float4 exp(float4 x) { return float4{exp(x.x), exp(x.y), exp(x.z), exp(x.w)}; }

// checker.cpp has these. Lanes must meet at the same line.
float4 simd_sum(float4 x, int line = __builtin_LINE());
float4 simd_max(float4 x, int line = __builtin_LINE());
float4 simd_shuffle(float4 x, ushort lane, int line = __builtin_LINE());
int simd_min(int x, int line = __builtin_LINE());
void threadgroup_barrier(mem_flags flags);

inline float simd_sum(float x, int line = __builtin_LINE()) { return simd_sum(float4(x), line).x; }
inline float simd_max(float x, int line = __builtin_LINE()) { return simd_max(float4(x), line).x; }
inline bool simd_any(bool x, int line = __builtin_LINE()) { return simd_min(x ? 0 : 1, line) == 0; }

}  // namespace metal
