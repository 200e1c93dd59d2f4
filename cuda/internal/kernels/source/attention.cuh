// Attention. Positions fall into chunks of CHUNK, and chunks into segments of SEGMENT. A row's softmax over each
// chunk starts from nothing. A segment folds its chunks from oldest to newest, and the row folds its segments
// likewise. So the bits are the same whether one block folds everything, as in prefill, or each segment or chunk
// has a block of its own and merge folds their parts.
#pragma once

constexpr int CHUNK = 128, SEGMENT = 8;
constexpr float LOG2_E = 1.44269504f;

struct Total;

struct Attend {
  Plan plan;
  Pages pages;
  const char* queries;
  float* sums;     // [part, head, channel]
  Total* totals;   // [part, head]
  View out;      // optional if there is a next
  Operand next;  // optional: out again, for the product that follows
  const float* sinks;  // optional: one more logit for each head
  int query_heads;
  float scale;  // of scores, for powers of two
};

// Blocks are numbered by key head and then by task, so that tasks start in order.
DEVICE Task this_task(const Attend& a) { return a.plan.task(blockIdx.z); }

struct Softmax {
  float peak, mass;

  static DEVICE Softmax empty() { return {MINUS_INFINITY, 0}; }
  DEVICE float reference() const { return peak == MINUS_INFINITY ? 0 : peak; }

  // Takes in a later run, and returns the factors for the old sums and for that run's.
  DEVICE float2 fold(Softmax later) {
    const float old = peak;
    peak = fmaxf(peak, later.peak);
    const float2 factors = {fast_exp2(old - reference()), fast_exp2(later.peak - reference())};
    mass = blend(factors, mass, later.mass);
    return factors;
  }

  static DEVICE float blend(float2 factors, float old, float later) { return fmaf(later, factors.y, old * factors.x); }
};

// A Total is a part's softmax. The sign of its mass says whether the part opens a segment, which saves merge a register for each.
struct alignas(8) Total {
  float peak, signed_mass;

  static DEVICE Total of(Softmax s, bool opens) { return {s.peak, copysignf(s.mass, opens ? -1.0f : 1.0f)}; }
  DEVICE Softmax softmax() const { return {peak, fabsf(signed_mass)}; }
  DEVICE bool opens() const { return __float_as_uint(signed_mass) >> 31; }
};

// A Running is a softmax and the sums of some channels under it.
template <int N>
struct Running {
  Softmax softmax = Softmax::empty();
  float sums[N] = {};

  DEVICE void fold(Softmax later, const float (&more)[N]) {
    const float2 factors = softmax.fold(later);
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = Softmax::blend(factors, sums[i], more[i]);
  }

  // Takes in a finished segment, and leaves it empty for the next.
  DEVICE void close(Running& segment) {
    fold(segment.softmax, segment.sums);
    segment = {};
  }
};

// A Query is one head of one row of a task.
struct alignas(16) Query {
  int oldest, newest;
  int source, part;  // indices in Attend's queries and totals; part is −1 if the task has no such query

  static DEVICE Query find(const Attend& a, const Task& t, int i) {
    const int group = a.query_heads / a.pages.heads, head = blockIdx.x * group + i % group;
    const int index = a.plan.words[t.rows + min(i / group, t.count - 1)];
    const PlannedRow row = a.plan.row(index);
    return {row.oldest, row.newest, index * a.query_heads + head,
            i / group < t.count ? (row.first_part + t.part) * a.query_heads + head : -1};
  }
};

DEVICE bool in_sight(const Task& t, int oldest, int newest, int position) {
  return (position >= oldest) & (position <= newest) & ((position < t.hidden_from) | (position >= t.hidden_to));  // without branches
}

// The key at a position, or null if it is out of sight.
DEVICE const char* find_key(const Attend& a, const Task& t, int oldest, int newest, int position) {
  return in_sight(t, oldest, newest, position) ? a.pages.key(a.plan.pages(t.pages), blockIdx.x, a.plan.slot(t, position)) : nullptr;
}

// A task visits the chunks that are not wholly hidden, and at least one.
DEVICE int unhidden(const Task& t, int chunk) { return chunk * CHUNK >= t.hidden_from ? max(chunk, t.hidden_to / CHUNK) : chunk; }
DEVICE int first_chunk(const Task& t) { return min(unhidden(t, t.oldest / CHUNK), max(t.oldest, t.newest) / CHUNK); }

// Reports whether every query of a task sees n positions from first on.
DEVICE bool seen_by_all(const Task& t, int first, int n) {
  return first >= t.all_from && first + n - 1 <= t.all_to && (first >= t.hidden_to || first + n <= t.hidden_from);
}

// Stores a segment's sums for a pair of channels in every eight, from first on, as tensor cores leave them. If the
// part holds earlier segments, they are folded with it. Returns the part's softmax, which the caller stores.
template <int N>
DEVICE Softmax store_segment(const Attend& a, int part, bool earlier, Softmax softmax, const float (&sums)[N], int half, int first) {
  float2* to = reinterpret_cast<float2*>(a.sums + u64(part) * a.pages.padded + first);
  float2 pairs[N / 4];
#pragma unroll
  for (int n = 0; n < N / 4; n++) pairs[n] = {sums[4 * n + 2 * half], sums[4 * n + 2 * half + 1]};
  if (earlier) {
    Softmax total = a.totals[part].softmax();
    const float2 factors = total.fold(softmax);
    softmax = total;
#pragma unroll
    for (int n = 0; n < N / 4; n++) {
      const float2 old = first + n * 8 < a.pages.padded ? to[n * 4] : float2{};
      pairs[n] = {Softmax::blend(factors, old.x, pairs[n].x), Softmax::blend(factors, old.y, pairs[n].y)};
    }
  }
#pragma unroll
  for (int n = 0; n < N / 4; n++)
    if (first + n * 8 < a.pages.padded) to[n * 4] = pairs[n];
  return softmax;
}

// Attention in float32. A thread scores one key of a chunk, and then sums two channels of all its values.
DEVICE void attend_exactly(const Attend& a, const Task& t, const Query& query) {
  __shared__ float weights[CHUNK];
  __shared__ const float* values[CHUNK];
  const float* q = reinterpret_cast<const float*>(a.queries) + u64(query.source) * a.pages.padded;
  const int oldest = max(t.oldest, query.oldest), newest = min(t.newest, query.newest);
  Running<MAX_DIM / CHUNK> total, segment;
  for (int index = oldest / CHUNK; index * CHUNK <= newest; index++) {
    const char* key = find_key(a, t, oldest, newest, index * CHUNK + threadIdx.x);
    float score = key ? 0 : MINUS_INFINITY;
    for (int c = 0; key && c < a.pages.dim; c++) score = fmaf(q[c], reinterpret_cast<const float*>(key)[c], score);
    Softmax chunk = {across_block(score * a.scale, Larger()), 0};
    weights[threadIdx.x] = fast_exp2(score * a.scale - chunk.reference());
    values[threadIdx.x] = key ? reinterpret_cast<const float*>(key + a.pages.value_offset()) : nullptr;
    chunk.mass = across_block(weights[threadIdx.x], Add());
    float sums[MAX_DIM / CHUNK] = {};
#pragma unroll
    for (int i = 0; i < MAX_DIM / CHUNK; i++) {
      const int channel = i * CHUNK + threadIdx.x;
      for (int j = 0; j < CHUNK && channel < a.pages.padded; j++)
        if (values[j]) sums[i] = fmaf(weights[j], values[j][channel], sums[i]);
    }
    if (index % SEGMENT == 0) total.close(segment);
    segment.fold(chunk, sums);
  }
  total.close(segment);
  if (threadIdx.x == 0) a.totals[query.part] = Total::of(total.softmax, t.opens);
#pragma unroll
  for (int i = 0; i < MAX_DIM / CHUNK; i++)
    if (i * CHUNK + threadIdx.x < a.pages.padded) a.sums[u64(query.part) * a.pages.padded + i * CHUNK + threadIdx.x] = total.sums[i];
}

KERNEL(attend_exact, Attend, CHUNK, 1) {
  begin();
  const Task t = this_task(a);
  for (int i = blockIdx.y; i < t.count * (a.query_heads / a.pages.heads); i += gridDim.y) attend_exactly(a, t, Query::find(a, t, i));
}

// Folds a row's parts and divides by their mass. A thread takes four channels.
template <int TOGETHER>
DEVICE void merge_parts(const Attend& a) {
  release_next();
  const PlannedRow row = a.plan.row(blockIdx.x);
  const int head = thread_in_row() * 4 / a.pages.padded, channel = thread_in_row() * 4 % a.pages.padded;
  const float sink = a.sinks && head < a.query_heads ? a.sinks[head] * LOG2_E : 0;
  await_previous();
  if (head >= a.query_heads) return;
  Running<4> total, segment;
  for (int first = 0; first < row.parts; first += TOGETHER) {
    Total totals[TOGETHER];
    Quad parts[TOGETHER];
#pragma unroll
    for (int i = 0; i < TOGETHER; i++) {
      const u64 part = u64(row.first_part + first + i) * a.query_heads + head;
      totals[i] = first + i < row.parts ? a.totals[part] : Total{};
      parts[i] = Quad::load<true>(a.sums + part * a.pages.padded + channel, row.parts - first - i);
    }
#pragma unroll
    for (int i = 0; i < TOGETHER; i++) {
      if (first + i >= row.parts) break;
      if (first + i > 0 && totals[i].opens()) total.close(segment);
      segment.fold(totals[i].softmax(), parts[i].x);
    }
  }
  total.close(segment);
  if (a.sinks) total.softmax.mass += fast_exp2(sink - total.softmax.peak);
  Quad sums = {total.sums[0], total.sums[1], total.sums[2], total.sums[3]};
  const int col = head * a.pages.dim + channel;
  if (row.parts > 0) sums = sums * (1 / total.softmax.mass) + Quad{};  // the sum makes every zero positive
  if (a.out.data) sums.store(a.out.row(blockIdx.x) + col, a.pages.dim - channel);
  if (a.next.data) a.next.store(blockIdx.x, col, sums, a.pages.dim - channel);
}

KERNEL(merge, Attend, 128, 5) { merge_parts<10>(a); }
KERNEL(merge_few, Attend, 128, 12) { merge_parts<1>(a); }
