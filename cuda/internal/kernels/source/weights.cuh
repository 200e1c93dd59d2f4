// The layout of weights.
#pragma once

// A team of four warps multiplies a panel.
constexpr int TEAM = 128;

// The shuffle tells the compiler that the lanes agree, so that it keeps what depends on this in uniform registers.
DEVICE int this_team() { return __shfl_sync(WARP, threadIdx.x / TEAM, 0); }

constexpr int BLOCK = 32;  // quantised weights that share a scale

// A tile of 8 or 4 bits is laid out as a team unpacks it. First come the levels: each thread's 16 bytes side by
// side, twice over for 8 bits. A 32-bit word holds a thread's share of one channel in 16 columns, or in 32 for
// 4 bits. Then come bfloat16 scales, four for each four threads, and then as many offsets if there are any.
// A weight is scale·level + offset, rounded to bfloat16. Bytes are signed, and nibbles are centred on 8.
struct Tile {
  static constexpr int TERM_BYTES = PANEL * STEP / BLOCK * 2;
  int bits, offsets;

  DEVICE int level_bytes() const { return PANEL * STEP * bits / 8; }
  DEVICE int bytes() const { return level_bytes() + (bits < 16 ? (1 + offsets) * TERM_BYTES : 0); }

  // These find a weight's word in the tile, its bits in that word, and its scale among the scales.
  DEVICE int word(int place, int col) const {
    const int thread = place / 16 * 32 + place % 8 * 4 + col % 8 / 2, run = col / (128 / bits);
    return (run / 2 * TEAM + thread) * 4 + run % 2 * 2 + place / 8 % 2;
  }
  DEVICE int shift(int col) const { return col % 2 * 16 + col % (128 / bits) / 8 * bits; }
  DEVICE int term(int place, int col) const { return (place / 16 * 8 + place % 8) * 4 + col / BLOCK * 2 + place / 8 % 2; }
};

// Weights are float32 rows if they have 32 bits, and otherwise tiles: all of one panel's, and then the next panel's.
// Gated weights alternate eight channels of the gate with eight of the up projection, and fill whole steps of the next product.
struct Weights {
  char* data;
  int channels;  // of the result
  int cols;
  int bits, offsets;
  int gated;
  int tiles;  // of a panel

  DEVICE int panels() const { return gated ? (channels + STEP - 1) / STEP * 2 : (channels + PANEL - 1) / PANEL; }
  DEVICE int place(int channel, int half) const { return gated ? channel / 8 * 16 + half * 8 + channel % 8 : channel; }
  DEVICE Tile layout() const { return {bits, offsets}; }
  DEVICE char* tile(int place, int col) const { return data + (u64(place / PANEL) * tiles + col / STEP) * layout().bytes(); }

  // Each of these serves one kind of weights.
  DEVICE float* exact(int place, int col) const { return reinterpret_cast<float*>(data) + u64(place) * cols + col; }
  DEVICE u16* rounded(int place, int col) const { return reinterpret_cast<u16*>(tile(place, col)) + swizzle(place % PANEL, col % STEP); }
  DEVICE unsigned* word(int place, int col) const {
    return reinterpret_cast<unsigned*>(tile(place, col)) + layout().word(place % PANEL, col % STEP);
  }
  DEVICE u16* term(int place, int col, int which) const {
    char* terms = tile(place, col) + layout().level_bytes() + which * Tile::TERM_BYTES;
    return reinterpret_cast<u16*>(terms) + layout().term(place % PANEL, col % STEP);
  }
};

DEVICE float from_bf16(unsigned h) { return __uint_as_float(h << 16); }

// Turns the ith pair of levels in a word into bfloat16. Bits that are set into the mantissa of 128 add to it.
template <int BITS>
DEVICE unsigned level_pair(unsigned word, int i) {
  constexpr unsigned ONE = 0x3f803f80, PLUS_128 = 0x43004300, MINUS_128 = 0xc300c300, MINUS_136 = 0xc308c308;
  word >>= i * BITS;
  if (BITS == 4) return fma_bf16_pair(mask_and_set(word, 0x000f000f, PLUS_128), ONE, MINUS_136);
  // A byte's sign falls on the exponent, where it turns −128 into −256.
  return fma_bf16_pair(mask_and_set(word, 0x007f007f, PLUS_128), ONE, mask_and_set(word, 0x00800080, MINUS_128));
}

struct alignas(16) FourWords {
  unsigned x[4];
};

struct alignas(8) TwoWords {
  unsigned x[2];
};

// Levels is a thread's share of a tile of 8 or 4 bits.
template <int BITS>
struct Levels {
  FourWords words[BITS / 4];
  TwoWords scales, offsets;

  DEVICE Levels(const char* tile, bool has_offsets) {
    const int thread = threadIdx.x % TEAM;
#pragma unroll
    for (int i = 0; i < BITS / 4; i++) words[i] = reinterpret_cast<const FourWords*>(tile)[i * TEAM + thread];
    const TwoWords* terms = reinterpret_cast<const TwoWords*>(tile + Tile{BITS}.level_bytes()) + thread / 4;
    scales = terms[0];
    offsets = BITS == 4 && has_offsets ? terms[Tile::TERM_BYTES / sizeof(TwoWords)] : TwoWords{};
  }

  // Gives the tensor cores' first operand for each 16 columns.
  DEVICE void unpack(unsigned (&fragments)[STEP / 16][4]) const {
    constexpr int PAIRS = 16 / BITS;  // in a word
#pragma unroll
    for (int i = 0; i < STEP / 4; i++) {
      const int half = i % 2, eighth = i / 2, run = eighth / PAIRS, block = eighth * 8 / BLOCK;
      const unsigned levels = level_pair<BITS>(words[run / 2].x[run % 2 * 2 + half], eighth % PAIRS);
      fragments[i / 4][i % 4] = fma_bf16_pair(levels, both_halves(scales.x[block], half), both_halves(offsets.x[block], half));
    }
  }
};

struct Pack {
  Weights weights;
  const void* rows;    // values, or levels as the host's BlockRow has them
  const float* terms;  // of levels
  int first;           // among the stacked parts
  int wide;            // the values are float32 rather than bfloat16
};

DEVICE void pack_values(const Pack& a, int place) {
  const Weights& w = a.weights;
  for (int col = threadIdx.x; col < w.cols; col += blockDim.x) {
    const u64 from = u64(blockIdx.x) * w.cols + col;
    const float value = a.wide ? static_cast<const float*>(a.rows)[from] : from_bf16(static_cast<const u16*>(a.rows)[from]);
    if (w.bits == 32) *w.exact(place, col) = value;
    else *w.rounded(place, col) = to_bf16(value);
  }
}

DEVICE void pack_levels(const Pack& a, int place) {
  const Weights& w = a.weights;
  const int blocks = (w.cols + BLOCK - 1) / BLOCK, run = 128 / w.bits;
  const unsigned char* levels = static_cast<const unsigned char*>(a.rows) + u64(blockIdx.x) * blocks * BLOCK * w.bits / 8;
  for (int i = threadIdx.x; i < blocks * w.bits; i += blockDim.x) {
    const int first = i / 4 * run + i % 4 * 2;
    unsigned word = 0;
    for (int j = 0; j < run / 4; j++) {
      const int col = first + j / 2 * 8 + j % 2;
      const unsigned level = w.bits == 8 ? levels[col] ^ 128 : levels[col / BLOCK * 16 + col % 16] >> col % BLOCK / 16 * 4 & 15;
      word |= level << w.layout().shift(col);
    }
    *w.word(place, first) = word;
  }
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
    const float* terms = a.terms + (u64(blockIdx.x) * blocks + block) * (1 + w.offsets);
    *w.term(place, block * BLOCK, 0) = to_bf16(terms[0]);
    // The host's minimum belongs to level 0. Taken from the centre, the offset is small and loses less to rounding.
    if (w.offsets) *w.term(place, block * BLOCK, 1) = to_bf16(fmaf(8, terms[0], terms[1]));
  }
}

KERNEL(pack, Pack, 256, 1) {
  begin();
  const int row = a.first + blockIdx.x, place = a.weights.place(row % a.weights.channels, row / a.weights.channels);
  if (a.weights.bits >= 16) pack_values(a, place);
  else pack_levels(a, place);
}

struct Embed {
  Weights table;
  View out, tokens;
};

// Gives the weight that a product would multiply by.
DEVICE float weight_at(const Weights& w, int place, int col) {
  if (w.bits == 32) return *w.exact(place, col);
  if (w.bits == 16) return from_bf16(*w.rounded(place, col));
  const unsigned word = *w.word(place, col) >> w.layout().shift(col);
  const unsigned level = w.bits == 8 ? level_pair<8>(word, 0) : level_pair<4>(word, 0);
  return from_bf16(fma_bf16_pair(level, *w.term(place, col, 0), w.offsets ? *w.term(place, col, 1) : 0));
}

KERNEL(embed, Embed, 256, 1) {
  begin();
  const int col = thread_in_row(), token = __float_as_uint(*a.tokens.row(blockIdx.x));
  if (col < a.out.cols) a.out.row(blockIdx.x)[col] = weight_at(a.table, min(max(token, 0), a.table.channels - 1), col);
}
