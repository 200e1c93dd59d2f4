// What comes before and after a choice: bias, penalties and masks, and log-probabilities. Both repeat internal/sample.
#pragma once

struct Edit {
  int token;
  float bias, repetition, penalty;

  DEVICE float apply(float logit) const {
    logit += bias;
    return (logit > 0 ? logit / repetition : logit * repetition) - penalty;
  }
};

// Members named for a list are its offset among the words.
struct EditedRow {
  int shared, shared_count;
  int own, own_count;
  int mask, mask_words;  // −1 words for no mask
};

struct EditRows {
  View out, logits;
  const int* words;  // the rows, and then their lists
};

constexpr int EDIT_THREADS = 256, EDIT_COLS = 4096;

// A block takes EDIT_COLS of a row, and looks through all its edits for those that fall among them.
KERNEL(edit_rows, EditRows, EDIT_THREADS, 1) {
  begin();
  const EditedRow row = reinterpret_cast<const EditedRow*>(a.words)[blockIdx.x];
  const int first = blockIdx.y * EDIT_COLS, end = min(first + EDIT_COLS, a.logits.cols);
  const float* __restrict__ logits = a.logits.row(blockIdx.x);
  float* __restrict__ out = a.out.row(blockIdx.x);
  auto allowed = [&](int token) { return row.mask_words < 0 || (token / 32 < row.mask_words && a.words[row.mask + token / 32] >> token % 32 & 1); };
  auto apply = [&](int list, int count) {
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += EDIT_THREADS) {
      const Edit edit = reinterpret_cast<const Edit*>(a.words + list)[i];
      if (edit.token >= first && edit.token < end && allowed(edit.token)) out[edit.token] = edit.apply(logits[edit.token]);
    }
  };
#pragma unroll 8
  for (int token = first + threadIdx.x; token < end; token += EDIT_THREADS) out[token] = allowed(token) ? logits[token] : MINUS_INFINITY;
  apply(row.shared, row.shared_count);
  apply(row.own, row.own_count);
}

struct Weigh {
  View logits, tokens;
  View ranked;  // each row's best ids
  View masses;  // two words for each block of a row
  View values;  // the logits of the token and of the ranked ids
};

constexpr double MASS_UNIT = 0x1p43;

// Masses are integers, so that their sum is the host's in any order.
KERNEL(weigh, Weigh, 1024, 1) {
  begin();
  const float* logits = a.logits.row(blockIdx.x);
  auto logit_of = [&](const View& ids, int i) { return logits[min(max(int(__float_as_uint(ids.row(blockIdx.x)[i])), 0), a.logits.cols - 1)]; };
  const float top = logit_of(a.ranked, 0);
  u64 mass = 0;
#pragma unroll 4
  for (int token = thread_in_row(); token < a.logits.cols; token += gridDim.y * blockDim.x)
    mass += (long long)(series_exp(double(logits[token]) - top) * MASS_UNIT + 0.5);
  mass = across_block(mass, Add());
  if (threadIdx.x < 2) a.masses.row(blockIdx.x)[2 * blockIdx.y + threadIdx.x] = __uint_as_float(mass >> 32 * threadIdx.x);
  for (int i = thread_in_row(); i < a.values.cols; i += gridDim.y * blockDim.x)
    a.values.row(blockIdx.x)[i] = i == 0 ? logit_of(a.tokens, 0) : logit_of(a.ranked, i - 1);
}
