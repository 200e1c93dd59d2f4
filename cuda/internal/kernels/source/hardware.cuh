// All inline PTX. The tests' emulator has its own version of this file, and runs every other one unchanged.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL(name, Arguments, threads, blocks) \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Arguments a)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER
#endif

DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}

DEVICE unsigned shared_address(const void* p) { return unsigned(__cvta_generic_to_shared(p)); }

// Gives shared_memory() as a value that the compiler must keep. It would otherwise read a slow special register
// for it in every turn of a loop.
DEVICE char* held_shared_memory() {
  return static_cast<char*>(__cvta_shared_to_generic(__shfl_sync(0xffffffffu, shared_address(shared_memory()), 0)));
}

// On Hopper a kernel starts once its predecessor releases it. Until it has awaited that predecessor it writes
// nothing, and reads only what no kernel of this pass writes.
DEVICE void release_next() {
#ifdef HOPPER
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_previous() {
#ifdef HOPPER
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// This is __syncthreads for warps that reach it at different places in the code.
DEVICE void meet_from_anywhere() { asm volatile("barrier.sync 1, %0;" ::"r"(blockDim.x) : "memory"); }

DEVICE void pause(int cycles) {
  for (const unsigned start = clock(); unsigned(clock()) - start < cycles;) {
  }
}

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE unsigned short to_bf16(float x) {
  unsigned short h;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(x));
  return h;
}

DEVICE unsigned to_f16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE unsigned fma_bf16_pair(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

DEVICE unsigned fma_f16_pair(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

DEVICE float from_f16(unsigned short h) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
  return x;
}

// Gives a pair of 16-bit values that are both the low half of x, or both its high half.
DEVICE unsigned both_halves(unsigned x, int half) {
  if (half) asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(x));
  else asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(x));
  return x;
}

// Gives x & mask | set in one instruction. The compiler would take two.
DEVICE unsigned mask_and_set(unsigned x, unsigned mask, unsigned set) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(set));
  return x;
}

DEVICE void prefetch_line(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Adds to two floats that only this thread uses, without waiting for them. It takes numbers below 2⁻¹²⁶ for zero.
DEVICE void add_pair(float* to, float x, float y) {
#ifdef HOPPER
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(x), "f"(y) : "memory");
#else
  to[0] += x, to[1] += y;
#endif
}

// Copies 16 bytes to shared memory, or zeros unless wanted.
DEVICE void copy_async(void* to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(wanted ? 16 : 0)
               : "memory");
}

// Copies 4 bytes, or nothing unless wanted.
DEVICE void copy_word_async(void* to, const void* from, bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4;}" ::"r"(shared_address(to)), "l"(from), "r"(int(wanted))
               : "memory");
}

DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
DEVICE void await_all_but_last_copy_group() { asm volatile("cp.async.wait_group 1;" ::: "memory"); }

// Lets warpgroup products read what this thread has copied, once it has passed a barrier.
DEVICE void publish_copies() {
#ifdef HOPPER
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Loads four 8×8 matrices of 16-bit values. Each lane names one of their 32 rows.
DEVICE void load_matrices(unsigned (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

DEVICE void load_matrices_transposed(unsigned (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// c[16×8] += a[16×16] · b[16×8], across a warp.
#define MMA(name, type)                                                                                              \
  DEVICE void name(float* c, const unsigned(&a)[4], unsigned b0, unsigned b1) {                                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                             \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                                             \
  }
MMA(mma_f16, "f16")
MMA(mma_bf16, "bf16")

// A Barrier in shared memory flips its phase each time that its count of arrivals is reached.
struct Barrier {
  unsigned long long state;

  DEVICE void init(int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(count) : "memory");
#ifdef HOPPER
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  }

  DEVICE void arrive() { asm volatile("{.reg .b64 s; mbarrier.arrive.shared.b64 s, [%0];}" ::"r"(shared_address(this)) : "memory"); }

  // Waits until the phase with this parity has ended.
  DEVICE void await(int parity) {
#ifdef HOPPER
#define POLL "try_wait"
#else
#define POLL "test_wait"
#endif
    asm volatile("{.reg .pred p; again: mbarrier." POLL ".parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(shared_address(this)),
                 "r"(parity)
                 : "memory");
  }
};

// FETCHERS lanes fill a stage together: open_fetch, a fetch for each piece, and close_fetch. That makes as many
// arrivals, once the bytes are in shared memory. Bytes that are read once should be the first to leave the cache.
#ifdef HOPPER
constexpr int FETCHERS = 1;

DEVICE unsigned long long cache_policy(bool once) {
  unsigned long long policy;
  if (once) asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  else asm volatile("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

DEVICE void open_fetch(Barrier& done, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&done)), "r"(bytes) : "memory");
}

DEVICE void fetch(char* to, const char* from, int bytes, Barrier& done, unsigned long long policy) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
               ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&done)), "l"(policy) : "memory");
}

DEVICE void close_fetch(Barrier&) {}
DEVICE void finish_fetching() {}
#else
constexpr int FETCHERS = 32;

DEVICE unsigned long long cache_policy(bool) { return 0; }
DEVICE void open_fetch(Barrier&, int) {}

DEVICE void fetch(char* to, const char* from, int bytes, Barrier&, unsigned long long) {
  for (int i = threadIdx.x % 32 * 16; i < bytes; i += 32 * 16) copy_async(to + i, from + i, true);
}

DEVICE void close_fetch(Barrier& done) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&done)) : "memory");
}

DEVICE void finish_fetching() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

#ifdef HOPPER
// Describes the kth 16 columns of swizzled rows of 128 bytes, in groups of eight that are 1024 bytes apart.
DEVICE unsigned long long describe_tile(const char* tile, unsigned k) {
  return ((shared_address(tile) & 0x3ffff) >> 4 | 1u << 16) + 2 * k | 64ull << 32 | 1ull << 62;
}

#define SUMS8(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3]), "+f"(c[i + 4]), "+f"(c[i + 5]), "+f"(c[i + 6]), "+f"(c[i + 7])
#define SUMS16(i) SUMS8(i), SUMS8(i + 8)
#define SUMS32(i) SUMS16(i), SUMS16(i + 16)
#define NAMES8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES16 NAMES8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES32 NAMES16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES64 NAMES32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                        ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES128 NAMES64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
                         ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95" \
                         ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
                         ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA(width, names, tiles, ...)                                                                         \
  DEVICE void wgmma(float (&c)[width / 2], unsigned long long a, unsigned long long b) {                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32.bf16.bf16 {" names "}," tiles ",1,1,1,0,0;" \
                 : __VA_ARGS__                                                                                  \
                 : "l"(a), "l"(b));                                                                             \
  }
WGMMA(16, NAMES8, "%8,%9", SUMS8(0))
WGMMA(32, NAMES16, "%16,%17", SUMS16(0))
WGMMA(64, NAMES32, "%32,%33", SUMS32(0))
WGMMA(128, NAMES64, "%64,%65", SUMS32(0), SUMS32(32))
WGMMA(256, NAMES128, "%128,%129", SUMS32(0), SUMS32(32), SUMS32(64), SUMS32(96))

// Without ADD, this and the next overwrite the sums.
template <bool ADD>
DEVICE void wgmma_f16(float (&c)[64], unsigned long long a, unsigned long long b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" NAMES64 "},%64,%65,%66,1,1,0,0;"
               : SUMS32(0), SUMS32(32)
               : "l"(a), "l"(b), "n"(int(ADD)));
}

// These take their first operand from registers, laid out as mma's.
#define WGMMA_FRAGMENT(name, type, transposed, width, names, operands, ...)                                          \
  template <bool ADD>                                                                                                \
  DEVICE void name(float (&c)[width / 2], const unsigned (&a)[4], unsigned long long b) {                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" names "}," operands        \
                 ",1,1," #transposed ";"                                                                             \
                 : __VA_ARGS__                                                                                       \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(ADD)));                               \
  }
WGMMA_FRAGMENT(wgmma_bf16, "bf16", 0, 16, NAMES8, "{%8,%9,%10,%11},%12,%13", SUMS8(0))
WGMMA_FRAGMENT(wgmma_bf16, "bf16", 0, 32, NAMES16, "{%16,%17,%18,%19},%20,%21", SUMS16(0))
WGMMA_FRAGMENT(wgmma_bf16, "bf16", 0, 64, NAMES32, "{%32,%33,%34,%35},%36,%37", SUMS32(0))
WGMMA_FRAGMENT(wgmma_bf16, "bf16", 0, 128, NAMES64, "{%64,%65,%66,%67},%68,%69", SUMS32(0), SUMS32(32))
WGMMA_FRAGMENT(wgmma_f16, "f16", 0, 128, NAMES64, "{%64,%65,%66,%67},%68,%69", SUMS32(0), SUMS32(32))
WGMMA_FRAGMENT(wgmma_f16_transposed, "f16", 1, 64, NAMES32, "{%32,%33,%34,%35},%36,%37", SUMS32(0))

// Describes the kth 16 rows of such a tile, for a product that sums over its rows.
DEVICE unsigned long long describe_rows(const char* tile, unsigned k) {
  return ((shared_address(tile) & 0x3ffff) >> 4 | 64u << 16) + 128 * k | 64ull << 32 | 1ull << 62;
}

// Keeps the compiler from moving uses of the sums across the asynchronous instructions.
template <int N>
DEVICE void pin(float (&c)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) asm volatile("" : "+f"(c[i])::"memory");
}

// A group of warpgroup products lies between these two. The first comes after all writes to their registers.
template <int N>
DEVICE void open_products(float (&c)[N]) {
  pin(c);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int N, int K>
DEVICE void open_products(float (&c)[N], unsigned (&a)[K][4]) {
#pragma unroll
  for (int i = 0; i < 4 * K; i++) asm volatile("" : "+r"(a[i / 4][i % 4])::"memory");
  open_products(c);
}

DEVICE void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Starts c[64×2N] += a[64×64] · b[2N×64]ᵀ, across four warps. The sums are laid out as mma's are.
template <int N>
DEVICE void warpgroup_multiply(float (&c)[N], const char* a, const char* b) {
  open_products(c);
#pragma unroll
  for (int k = 0; k < 4; k++) wgmma(c, describe_tile(a, k), describe_tile(b, k));
  close_products();
}
#endif

// Waits until at most PENDING warpgroup products are still running.
template <int PENDING, int N>
DEVICE void await_products(float (&c)[N]) {
#ifdef HOPPER
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(c);
#endif
  __syncwarp();
}
