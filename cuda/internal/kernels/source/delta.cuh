// The gated delta rule. The columns of a state do not interact, so eight lanes carry one through a whole span.
#pragma once

constexpr int COLUMN_LANES = 8, MAX_KEY_DIM = 128, KEYS_PER_LANE = MAX_KEY_DIM / COLUMN_LANES;
constexpr int BLOCK_COLUMNS = MAX_KEY_DIM / COLUMN_LANES;  // all of one head, so that a block has a thread for each key channel

// The state is [layer, value head, value channel, key channel]. For each guess and layer, the tape has
// the keys, the corrections and the decays.
struct DeltaLayout {
  int layers, key_heads, value_heads, key_dim, value_dim, layer;

  DEVICE int key_head(int value_head) const { return value_head / (value_heads / key_heads); }
  DEVICE int corrections() const { return key_heads * key_dim; }
  DEVICE int decays() const { return corrections() + value_heads * value_dim; }
  DEVICE float* taped(float* tape, int layer, int guess) const { return tape + (u64(guess) * layers + layer) * (decays() + value_heads); }
};

struct Delta {
  Lineage lineage;
  DeltaLayout layout;
  View out, q, k, v, z, a, b;
  const float *rate, *bias;
  Norm norm;
  Operand next;   // optional: out again, for the product that follows
  float2* gates;  // [row, value head]: the decay and the step
};

DEVICE float length_squared(const float* x, int n) {
  float squares = 0;
  for (int i = lane(); i < n; i += 32) squares = fmaf(x[i], x[i], squares);
  return across_lanes(squares, Add());
}

// A warp scales one head's query and key, finds its value heads' gates, and tapes those of a guess.
KERNEL(delta_prepare, Delta, 256, 1) {
  begin();
  const DeltaLayout& l = a.layout;
  const int row = blockIdx.x, key_head = thread_in_row() / 32, index = a.lineage.row(row).span, group = l.value_heads / l.key_heads;
  if (index < 0 || key_head >= l.key_heads) return;
  const Lineage::Span span = a.lineage.span(index);
  const int guess = row - span.first - span.certain;
  float* tape = guess >= 0 ? l.taped(span.tape, l.layer, guess) : nullptr;
  float *q = a.q.row(row) + key_head * l.key_dim, *k = a.k.row(row) + key_head * l.key_dim;
  const float q_scale = 1 / sqrtf((length_squared(q, l.key_dim) + 1e-6f) * l.key_dim), k_scale = 1 / sqrtf(length_squared(k, l.key_dim) + 1e-6f);
  for (int i = lane(); i < l.key_dim; i += 32) {
    q[i] *= q_scale, k[i] *= k_scale;
    if (tape) tape[key_head * l.key_dim + i] = k[i];
  }
  for (int head = key_head * group + lane(); head < (key_head + 1) * group; head += 32) {
    const float x = a.a.row(row)[head] + a.bias[head], decay = expf(a.rate[head] * (x > 20 ? x : log1pf(expf(x))));
    a.gates[row * l.value_heads + head] = {decay, sigmoid(a.b.row(row)[head])};
    if (tape) tape[l.decays() + head] = decay;
  }
}

// A Share is one lane's part of a vector along the key axis.
struct Share {
  float x[KEYS_PER_LANE];

  DEVICE void load(const float* from, int n) {
#pragma unroll
    for (int i = 0; i < KEYS_PER_LANE; i++) x[i] = channel(i) < n ? from[channel(i)] : 0;
  }

  DEVICE void store(float* to, int n) const {
#pragma unroll
    for (int i = 0; i < KEYS_PER_LANE; i++)
      if (channel(i) < n) to[channel(i)] = x[i];
  }

  // This lane's part of the product.
  DEVICE float dot(const Share& other) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < KEYS_PER_LANE; i++) sums[i % 4] = fmaf(x[i], other.x[i], sums[i % 4]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  DEVICE void update(float decay, const Share& key, float correction) {
#pragma unroll
    for (int i = 0; i < KEYS_PER_LANE; i++) x[i] = fmaf(key.x[i], correction, x[i] * decay);
  }

  // In shared memory, a lane's channels are side by side in fours.
  static DEVICE int place(int channel) { return channel / 32 * 32 + channel % COLUMN_LANES * 4 + channel / COLUMN_LANES % 4; }

  DEVICE void load_placed(const float* from) {
#pragma unroll
    for (int i = 0; i < KEYS_PER_LANE; i += 4) {
      const Quad four = reinterpret_cast<const Quad*>(from + i * COLUMN_LANES)[threadIdx.x % COLUMN_LANES];
#pragma unroll
      for (int j = 0; j < 4; j++) x[i + j] = four.x[j];
    }
  }

  static DEVICE int channel(int i) { return i * COLUMN_LANES + threadIdx.x % COLUMN_LANES; }
};

// A Column is this thread's column of a state. Threads past their head's last one follow along and store nothing.
struct Column {
  const DeltaLayout& l;
  int layer, first, index, head, keys;  // first is the block's first column in the head
  bool real;
  Share s;

  DEVICE Column(const DeltaLayout& layout, int layer) : l(layout), layer(layer) {
    const int blocks = (l.value_dim + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
    first = blockIdx.y % blocks * BLOCK_COLUMNS, head = blockIdx.y / blocks, keys = l.key_head(head) * l.key_dim;
    const int wanted = first + threadIdx.x / COLUMN_LANES;
    real = wanted < l.value_dim, index = head * l.value_dim + min(wanted, l.value_dim - 1);
  }

  DEVICE float* within(float* state) const { return state + (u64(layer) * l.value_heads * l.value_dim + index) * l.key_dim; }
  DEVICE void load(float* state) { s.load(within(state), real ? l.key_dim : 0); }
  DEVICE void store(float* state) const { s.store(within(state), real ? l.key_dim : 0); }

  DEVICE void replay(float* tape, int guess) {
    const float* entry = l.taped(tape, layer, guess);
    Share key;
    key.load(entry + keys, l.key_dim);
    s.update(entry[l.decays() + head], key, real ? entry[l.corrections() + index] : 0);
  }
};

// Takes the column from the span's checkpoint down to one of its rows.
DEVICE void climb(Column& column, const Lineage& lineage, const Lineage::Span& span, int goal) {
  __syncwarp();  // other lanes taped the corrections
  column.load(span.state);
  for (int reached = span.certain - 1; reached != goal;) {
    int child = goal;
    while (lineage.row(span.first + child).parent != reached) child = lineage.row(span.first + child).parent;
    column.replay(span.tape, child - span.certain);
    reached = child;
  }
}

// Rows must go one after another, so a warp of its own fetches their inputs in stages, two ahead of the one in use.
// Each of a column's lanes looks after the column's value and result in one row of a stage.
constexpr int STAGE_ROWS = COLUMN_LANES, DELTA_STAGES = 3;

struct alignas(16) Stage {
  float q[STAGE_ROWS][MAX_KEY_DIM], k[STAGE_ROWS][MAX_KEY_DIM];
  float values[BLOCK_COLUMNS][STAGE_ROWS];
  float2 gates[STAGE_ROWS];
  int parents[STAGE_ROWS];

  // Starts to copy some rows, if there are any. Key channels that do not exist stay zeros.
  DEVICE void load(const Delta& a, const Column& column, int first, int rows) {
    const DeltaLayout& l = a.layout;
    const float *from_q = a.q.row(first) + column.keys + lane(), *from_k = a.k.row(first) + column.keys + lane();
    float *to_q = q[0] + Share::place(lane()), *to_k = k[0] + Share::place(lane());
    for (int i = 0; i < min(rows, STAGE_ROWS); i++, from_q += a.q.stride, from_k += a.k.stride, to_q += MAX_KEY_DIM, to_k += MAX_KEY_DIM) {
#pragma unroll
      for (int c = 0; c < MAX_KEY_DIM; c += 32) copy_word_async(to_q + c, from_q + c, c + lane() < l.key_dim), copy_word_async(to_k + c, from_k + c, c + lane() < l.key_dim);
    }
    const int row = lane() % STAGE_ROWS;
#pragma unroll
    for (int c = lane() / STAGE_ROWS; c < BLOCK_COLUMNS; c += 32 / STAGE_ROWS)
      copy_word_async(&values[c][row], a.v.row(first + row) + column.head * l.value_dim + min(column.first + c, l.value_dim - 1), row < rows);
    const float2* from = a.gates + (first + row) * l.value_heads + column.head;
    copy_word_async(&gates[row].x, &from->x, lane() < min(rows, STAGE_ROWS)), copy_word_async(&gates[row].y, &from->y, lane() < min(rows, STAGE_ROWS));
    copy_word_async(&parents[row], &a.lineage.row(first + row).parent, lane() < min(rows, STAGE_ROWS));
    close_copy_group();
  }
};

DEVICE void fetch_stages(const Delta& a, const Lineage::Span& span, const Column& column, Stage* stages) {
  for (int i = 0, turn = 0; i < span.rows + (DELTA_STAGES - 1) * STAGE_ROWS; i += STAGE_ROWS, turn = (turn + 1) % DELTA_STAGES) {
    await_all_but_last_copy_group();
    if (i >= (DELTA_STAGES - 1) * STAGE_ROWS) meet_from_anywhere();
    stages[turn].load(a, column, span.first + i, span.rows - i);
  }
}

// Takes the column through one row of a stage. Returns the correction, and this lane's part of the result.
DEVICE float delta_step(Column& column, const Stage& stage, int i, float& result) {
  Share q, k;
  q.load_placed(stage.q[i]);
  k.load_placed(stage.k[i]);
  const float2 gates = stage.gates[i];
  const float correction = gates.y * (stage.values[threadIdx.x / COLUMN_LANES][i] - gates.x * across_lanes<COLUMN_LANES>(column.s.dot(k), Add()));
  column.s.update(gates.x, k, correction);
  result = column.s.dot(q);
  return correction;
}

KERNEL(delta, Delta, MAX_KEY_DIM + 32, 3) {
  Stage* const stages = reinterpret_cast<Stage*>(held_shared_memory());
  const auto results = reinterpret_cast<float(*)[MAX_KEY_DIM + 1]>(stages + DELTA_STAGES);  // each lane's part, by row
  release_next();
  const DeltaLayout& l = a.layout;
  const Lineage::Span span = a.lineage.span(blockIdx.x);
  const int mine = threadIdx.x % STAGE_ROWS;
  Column column(l, l.layer);
  if (mine * 32 < l.key_dim) prefetch_line(column.within(span.state) + mine * 32);
  for (int i = threadIdx.x; l.key_dim < MAX_KEY_DIM && i < DELTA_STAGES * sizeof(Stage) / sizeof(Quad); i += blockDim.x) reinterpret_cast<Quad*>(stages)[i] = {};
  __syncthreads();
  await_previous();
  if (threadIdx.x >= MAX_KEY_DIM) return fetch_stages(a, span, column, stages);
  column.load(span.state);
  int first = 0, turn = 0;
  auto finish_stage = [&] {
    __syncwarp();
    float result = 0;
#pragma unroll
    for (int i = 0; i < COLUMN_LANES; i++) result += results[mine][threadIdx.x - mine + i];
    if (column.real && first + mine < span.rows) a.out.row(span.first + first + mine)[column.index] = result;
    first += STAGE_ROWS, turn = (turn + 1) % DELTA_STAGES;
  };
  for (; first + STAGE_ROWS < span.certain; finish_stage()) {
    meet_from_anywhere();
    float parts[STAGE_ROWS];  // Storing them at once would keep the next row's loads waiting.
#pragma unroll
    for (int i = 0; i < STAGE_ROWS; i++) delta_step(column, stages[turn], i, parts[i]);
#pragma unroll
    for (int i = 0; i < STAGE_ROWS; i++) results[i][threadIdx.x] = parts[i];
  }
  for (; first < span.rows; finish_stage()) {
    meet_from_anywhere();
    const Stage& stage = stages[turn];
    for (int row = first; row < min(first + STAGE_ROWS, span.rows); row++) {
      if (stage.parents[row - first] != row - 1) climb(column, a.lineage, span, stage.parents[row - first]);
      const float correction = delta_step(column, stage, row - first, results[row - first][threadIdx.x]);
      if (row == span.certain - 1) column.store(span.state);
      if (row >= span.certain && column.real && mine == 0) l.taped(span.tape, l.layer, row - span.certain)[l.corrections() + column.index] = correction;
    }
  }
}

// A warp norms and gates one head's result.
KERNEL(delta_finish, Delta, 256, 1) {
  begin();
  const int dim = a.layout.value_dim, head = thread_in_row() / 32;
  if (head >= a.layout.value_heads) return;
  const bool padding = a.lineage.row(blockIdx.x).span < 0;
  float *out = a.out.row(blockIdx.x) + head * dim, *z = a.z.row(blockIdx.x) + head * dim;
  const float scale = padding ? 0 : a.norm.scale(length_squared(out, dim));
#pragma unroll 4
  for (int i = lane(); i < dim; i += 32) {
    const float value = padding ? 0 : (a.norm.weight ? out[i] * scale * a.norm.weight[i] : out[i]) * silu(z[i]);
    out[i] = value;
    if (a.next.data) a.next.store(blockIdx.x, head * dim + i, value);
  }
}

struct DeltaReplay {
  Tape tape;
  DeltaLayout layout;
};

KERNEL(delta_replay, DeltaReplay, 128, 1) {
  begin();
  Column column(a.layout, blockIdx.x);
  column.load(a.tape.state);
  for (int i = 0; i < a.tape.count; i++) column.replay(a.tape.tape, a.tape.guesses[i]);
  column.store(a.tape.state);
}
