// The next level of a drafter's trees. A warp takes a tree, and a lane the children of one rank.
#pragma once

constexpr int MAX_BRANCH_ROWS = 16;

struct BranchTree {
  int first, rows, width, next_first, next;
  float temperature;
  unsigned key_low, key_high;
};

struct Branch {
  const BranchTree* trees;
  const int* ids;
  const float* log_probs;
  const int* names;  // optional
  const float* scores;
  int *picks, *parents, *tokens;
  float* next_scores;
  int cols, vocabulary;

  DEVICE int token(int pick) const {
    const int id = min(max(ids[pick], 0), vocabulary - 1);
    return names ? names[id] : id;
  }
};

DEVICE float log_sum_exp(float x) {
  const float largest = across_lanes(x, Larger());
  return largest + logf(across_lanes(expf(x - largest), Add()));
}

// This is the target's noise for a token, in float32.
DEVICE float gumbel_of(u64 key, int token) { return -logf(-logf((float(unsigned(split_mix(key, token) >> 41)) + 0.5f) * 0x1p-23f)); }

// Lanes past the tree's width get −∞, and all others more than that.
DEVICE float child_score(const Branch& a, const BranchTree& t, int row) {
  const bool real = lane() < t.width;
  const int pick = row * a.cols + (real ? lane() : 0);
  float score = real ? a.log_probs[pick] : MINUS_INFINITY, shift = a.scores[row];
  if (t.temperature > 0) {
    shift += fminf(log_sum_exp(score), 0);
    score += t.temperature * gumbel_of(u64(t.key_high) << 32 | t.key_low, a.token(pick));
    shift -= log_sum_exp(score);
  }
  return real ? fmaxf(score + shift, -0x1.fffffep127f) : MINUS_INFINITY;
}

KERNEL(branch, Branch, 32, 1) {
  begin();
  const BranchTree t = a.trees[blockIdx.x];
  u64 keys[MAX_BRANCH_ROWS];
#pragma unroll
  for (int i = 0; i < MAX_BRANCH_ROWS; i++)
    keys[i] = i < t.rows ? make_key(child_score(a, t, t.first + i), (t.first + i) * a.cols + lane()) : 0;
  u64 last = ~0ull, mine = 0;
  for (int kept = 0; kept < t.next; kept++) {
    u64 best = 0;
#pragma unroll
    for (int i = 0; i < MAX_BRANCH_ROWS; i++) best = keys[i] < last && keys[i] > best ? keys[i] : best;
    last = across_lanes(best, Larger());
    if (lane() == kept) mine = last;
  }
  if (lane() >= t.next) return;
  const int row = t.next_first + lane(), pick = key_id(mine);
  a.picks[row] = pick, a.parents[row] = pick / a.cols, a.tokens[row] = a.token(pick), a.next_scores[row] = key_logit(mine);
}
