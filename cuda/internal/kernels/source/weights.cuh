// The layout of weights.
#pragma once

// A team of four warps multiplies a panel.
constexpr int TEAM = 128;

// The shuffle tells the compiler that the lanes agree, so that it keeps what depends on this in uniform registers.
DEVICE int this_team() { return __shfl_sync(WARP, threadIdx.x / TEAM, 0); }

// A Code says what a weight's bits stand for. Integers are centred on half their range, and a LISTED nibble picks
// one of sixteen bytes, which are centred likewise.
enum Code : int { FLOAT32, BFLOAT16, INT8, INT6, INT5, INT4, E4M3, LISTED };

// A Form is how a tile holds its weights. A quantised one is scale·level + offset, rounded to bfloat16.
//
// A quantised tile is laid out as a team unpacks it. Each thread has 8 pairs of levels from each of two channels.
// First come their bytes or low nibbles: each thread's 16 bytes side by side, twice over for 8 bits. The fifth and
// sixth bits follow. Then come the scales, and then the offsets if there are any: for each four threads and each
// group of columns, a word with the two channels' bfloat16.
struct Form {
  Code code;
  int bits;
  int groups;  // of columns in a tile, which share a scale: 2 or 4
  int offsets;
  unsigned list[4];  // the bytes of a LISTED code

  DEVICE int level_bytes() const { return PANEL * STEP / 8 * bits; }
  DEVICE int term_bytes() const { return PANEL * 2 * groups; }
  DEVICE int bytes() const { return level_bytes() + (1 + offsets) * term_bytes(); }
  DEVICE int low_bits() const { return bits == 8 ? 8 : 4; }

  // These find the first of a weight's low bits, and of its others, among the bits of a tile.
  DEVICE int low_bit(int place, int col) const {
    const int pairs = 16 / low_bits(), pair = col / 8 % pairs, run = col / 8 / pairs;
    const int word = (run / 2 * TEAM + thread(place, col)) * 4 + run % 2 * 2 + place / 8 % 2;
    return 32 * word + (code == LISTED ? pair / 2 * 16 + col % 2 * 8 + pair % 2 * 4 : col % 2 * 16 + pair * low_bits());
  }
  DEVICE int high_bit(int place, int col) const {
    const int high = bits - 4, before = (place / 8 % 2 * 8 + col / 8) * high;
    return 32 * (4 * TEAM + thread(place, col) * high + before / 16) + col % 2 * 16 + before % 16;
  }

  DEVICE int term(int place, int col) const { return ((place / 16 * 8 + place % 8) * groups + col * groups / STEP) * 2 + place / 8 % 2; }
  static DEVICE int thread(int place, int col) { return place / 16 * 32 + place % 8 * 4 + col % 8 / 2; }
};

// Weights are float32 rows, or else tiles: all of one panel's, and then the next panel's. A tensor core's thread sums
// two places that are eight apart. They hold adjacent channels, or one channel's gate and up projection. Gated
// weights fill whole steps of the next product.
struct Weights {
  char* data;
  Form form;
  int first, channels;  // of the result
  int cols;
  int gated;
  int tiles;   // of a panel
  int blocks;  // that take the panels in a product

  DEVICE int panels() const { return gated ? (channels + STEP - 1) / STEP * 2 : (channels + PANEL - 1) / PANEL; }
  DEVICE int place(int channel, int half) const {
    if (gated) return channel / 8 * 16 + half * 8 + channel % 8;
    return form.code == FLOAT32 ? channel : channel / 16 * 16 + channel % 2 * 8 + channel % 16 / 2;
  }
  DEVICE char* tile(int place, int col) const { return data + (u64(place / PANEL) * tiles + col / STEP) * form.bytes(); }

  // Each of these serves one kind of weights.
  DEVICE float* exact(int place, int col) const { return reinterpret_cast<float*>(data) + u64(place) * cols + col; }
  DEVICE u16* rounded(int place, int col) const { return reinterpret_cast<u16*>(tile(place, col)) + swizzle(place % PANEL, col % STEP); }
  DEVICE unsigned* words(int place, int col) const { return reinterpret_cast<unsigned*>(tile(place, col)); }
  DEVICE u16* term(int place, int col, int which) const {
    return reinterpret_cast<u16*>(tile(place, col) + form.level_bytes() + which * form.term_bytes()) + form.term(place % PANEL, col % STEP);
  }
};

DEVICE float from_bf16(unsigned h) { return __uint_as_float(h << 16); }

// A level's bits are used as those of a bfloat16, which needs no conversion: an integer up to 255 then stands for
// 2⁻¹³³ times itself, and an E4M3 for 2⁻¹²⁰ times. One fused multiply-add by a huge scale makes that the weight. So that
// scales stay finite, it makes SHRINK times the weight, and sums are divided by that at the end.
constexpr float SHRINK = 0x1p-32f;
constexpr unsigned PAIR = 0x10001;  // puts a value in both halves of a word

DEVICE float stored_scale(Code code, float scale) { return scale * (code == E4M3 ? 0x1p88f : 0x1p101f); }
DEVICE constexpr unsigned centre(Code code) { return code == E4M3 ? 0 : code == INT4 ? 8 : code == INT5 ? 16 : code == INT6 ? 32 : 128; }

// Gives a pair of scales' offsets, if the form stores none.
DEVICE unsigned centring(Code code, unsigned scales) { return fma_bf16_pair(scales, (0x8000 | centre(code)) * PAIR, 0); }

// Puts the E4M3 at the bottom of each half in place. The sum carries the sign to the top.
DEVICE unsigned place_e4m3(unsigned bytes) { return bytes * 16 + 0x7800 * PAIR & 0x87f0 * PAIR; }

// Gives the listed bytes of a word's four lowest nibbles.
DEVICE unsigned look_up(const Form& form, unsigned nibbles) {
  const unsigned among_eight = nibbles & 0x7777;
  return __byte_perm(__byte_perm(form.list[0], form.list[1], among_eight), __byte_perm(form.list[2], form.list[3], among_eight),
                     mask_and_set(nibbles >> 1, 0x4444, 0x3210));
}

template <int N>
struct alignas(4 * N) Words {
  unsigned x[N];
};

// Levels is a thread's share of a quantised tile. CODE and GROUPS are the form's.
template <Code CODE, int GROUPS>
struct Levels {
  static constexpr int LOW = CODE == INT8 || CODE == E4M3 ? 8 : 4, HIGH = CODE == INT6 ? 2 : CODE == INT5 ? 1 : 0;
  const Form& form;
  Words<4> low[LOW / 4];
  Words<HIGH ? HIGH : 1> high = {};
  Words<GROUPS> scales, offsets = {};

  DEVICE Levels(const char* tile, const Form& form) : form(form) {
    const int thread = threadIdx.x % TEAM;
#pragma unroll
    for (int i = 0; i < LOW / 4; i++) low[i] = reinterpret_cast<const Words<4>*>(tile)[i * TEAM + thread];
    if (HIGH) high = reinterpret_cast<const decltype(high)*>(tile + TEAM * sizeof(Words<4>))[thread];
    const Words<GROUPS>* terms = reinterpret_cast<const Words<GROUPS>*>(tile + (LOW + HIGH) * TEAM * 4) + thread / 4;
    scales = terms[0];
#pragma unroll
    for (int i = 0; CODE != E4M3 && i < GROUPS; i++) offsets.x[i] = centring(CODE, scales.x[i]);
    if (GROUPS == 2 && CODE != E4M3 && form.offsets) offsets = terms[TEAM / 4];
  }

  // Gives one channel's levels among an eighth of the columns. Every second pair of INT4 is left 16 times too large.
  DEVICE unsigned pair(int half, int eighth) const {
    constexpr int PAIRS = 16 / LOW;  // in a word
    const int run = eighth / PAIRS, index = eighth % PAIRS, before = (half * 8 + eighth) * HIGH % 16;
    const unsigned word = low[run / 2].x[run % 2 * 2 + half], rest = high.x[half * HIGH / 2];
    if (CODE == INT4) return word >> index / 2 * 8 & (index % 2 ? 0xf0 : 0x0f) * PAIR;
    if (HIGH) return mask_and_set(before < 4 ? rest << (4 - before) : rest >> (before - 4), (2 * centre(CODE) - 16) * PAIR, word >> 4 * index & 15 * PAIR);
    const unsigned four = CODE == LISTED ? look_up(form, word >> index / 2 * 16) : word;
    const unsigned two = index % 2 ? __byte_perm(four, 0, 0x4341) : four & 0xff * PAIR;
    return CODE == E4M3 ? place_e4m3(two) : two;
  }

  // Gives the tensor cores' first operand for each 16 columns.
  DEVICE void unpack(unsigned (&fragments)[STEP / 16][4]) const {
    constexpr unsigned SIXTEENTH = 0x3d80 * PAIR;
#pragma unroll
    for (int i = 0; i < STEP / 4; i++) {
      const int half = i % 2, eighth = i / 2, group = eighth * GROUPS / 8;
      const unsigned scale = CODE == INT4 && eighth % 2 ? fma_bf16_pair(scales.x[group], SIXTEENTH, 0) : scales.x[group];
      fragments[i / 4][i % 4] = fma_bf16_pair(pair(half, eighth), both_halves(scale, half), both_halves(offsets.x[group], half));
    }
  }
};

struct Pack {
  Weights weights;
  const void* rows;    // values, or levels as the host's BlockRow has them
  const float* terms;  // each group's scale, and its minimum if the form has offsets
  int first;           // among the stacked parts
  int wide;            // the values are float32 rather than bfloat16
};

DEVICE void pack_values(const Pack& a, int place) {
  const Weights& w = a.weights;
  for (int col = threadIdx.x; col < w.cols; col += blockDim.x) {
    const u64 from = u64(blockIdx.x) * w.cols + col;
    const float value = a.wide ? static_cast<const float*>(a.rows)[from] : from_bf16(static_cast<const u16*>(a.rows)[from]);
    if (w.form.code == FLOAT32) *w.exact(place, col) = value;
    else *w.rounded(place, col) = to_bf16(value);
  }
}

DEVICE void pack_levels(const Pack& a, int place) {
  const Weights& w = a.weights;
  const Form& f = w.form;
  const int cols = (w.cols + 31) / 32 * 32, group = STEP / f.groups, groups = cols / group;
  const unsigned char* levels = static_cast<const unsigned char*>(a.rows) + u64(blockIdx.x) * (f.bits == 4 ? cols / 2 : cols);
  for (int col = threadIdx.x; col < cols; col += blockDim.x) {
    auto set = [&](int bit, unsigned value) { atomicOr(w.words(place, col) + bit / 32, value << bit % 32); };
    const unsigned level = f.bits == 4 ? levels[col / 32 * 16 + col % 16] >> col % 32 / 16 * 4 : levels[col];
    set(f.low_bit(place % PANEL, col % STEP), level % (1 << f.low_bits()));
    if (f.bits > f.low_bits()) set(f.high_bit(place % PANEL, col % STEP), level >> 4);
  }
  for (int i = threadIdx.x; i < groups; i += blockDim.x) {
    const float* terms = a.terms + (u64(blockIdx.x) * groups + i) * (1 + f.offsets);
    *w.term(place, i * group, 0) = to_bf16(stored_scale(f.code, terms[0]));
    if (!f.offsets) continue;
    // The host's minimum belongs to the centre, or at 4 bits to level 0. The scale's rounding should leave the centre alone.
    const float middle = f.bits == 4 ? fmaf(8, terms[0], terms[1]) : terms[1];
    *w.term(place, i * group, 1) = to_bf16(fmaf(-from_bf16(to_bf16(terms[0])), centre(f.code), middle) * SHRINK);
  }
}

// The weights start as zeros.
KERNEL(pack, Pack, 256, 1) {
  begin();
  const int row = a.first + blockIdx.x, place = a.weights.place(row % a.weights.channels, row / a.weights.channels);
  if (a.weights.form.bits >= 16) pack_values(a, place);
  else pack_levels(a, place);
}

struct Embed {
  Weights table;  // one piece of it
  View out, tokens;
  const int* order;  // optional: the column of out for each of the table's
  int vocabulary, unused;
};

DEVICE unsigned level_at(const Weights& w, int place, int col) {
  auto from = [&](int bit) { return w.words(place, col)[bit / 32] >> bit % 32; };
  const Form& f = w.form;
  unsigned level = from(f.low_bit(place % PANEL, col % STEP)) % (1 << f.low_bits());
  if (f.bits > f.low_bits()) level |= from(f.high_bit(place % PANEL, col % STEP)) % (1 << (f.bits - 4)) << 4;
  return f.code == E4M3 ? place_e4m3(level) : f.code == LISTED ? look_up(f, level) & 0xff : level;
}

// Gives the weight that a product would multiply by.
DEVICE float weight_at(const Weights& w, int place, int col) {
  if (w.form.code == FLOAT32) return *w.exact(place, col);
  if (w.form.code == BFLOAT16) return from_bf16(*w.rounded(place, col));
  const unsigned scale = *w.term(place, col, 0), offset = w.form.offsets ? *w.term(place, col, 1) : centring(w.form.code, scale);
  return from_bf16(fma_bf16_pair(level_at(w, place, col), scale, offset)) / SHRINK;
}

KERNEL(embed, Embed, 256, 1) {
  begin();
  const Weights& w = a.table;
  const int col = thread_in_row(), channel = min(max(int(__float_as_uint(*a.tokens.row(blockIdx.x))), 0), a.vocabulary - 1) - w.first;
  if (col < a.out.cols && channel >= 0 && channel < w.channels) a.out.row(blockIdx.x)[a.order ? a.order[col] : col] = weight_at(w, w.place(channel, 0), col);
}
