// The next level of a drafter's trees. An item is a tree, and a lane takes the children of one rank.

#define MAX_BRANCH_ROWS 16

struct BranchTree {
  int first, rows, width, next_first, next;
  float temperature;
  uint key_low, key_high;
};

struct Branch {
  const device BranchTree* trees;
  const device int* ids;
  const device float* log_probs;
  const device int* names;  // optional
  const device float* scores;
  device int* picks;
  device int* parents;
  device int* tokens;
  device float* next_scores;
  int cols, vocabulary;
};

inline int picked_token(constant Branch& a, int pick) {
  const int id = min(max(a.ids[pick], 0), a.vocabulary - 1);
  return a.names != nullptr ? a.names[id] : id;
}

inline float gumbel(ulong key, int token) {
  ulong z = key + (ulong(token) + 1ul) * 0x9e3779b97f4a7c15ul;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ul;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebul;
  return -log(-log((float(uint((z ^ (z >> 31)) >> 41)) + 0.5f) / 8388608.0f));
}

inline float simd_log_sum_exp(float x) {
  const float largest = simd_max(x);
  return largest + log(simd_sum(exp(x - largest)));
}

// Lanes past the tree's width get −∞, and all others more than that.
inline float child_score(constant Branch& a, const device BranchTree& t, int row, int lane) {
  const int pick = row * a.cols + (lane < t.width ? lane : 0);
  float score = lane < t.width ? a.log_probs[pick] : -INFINITY, shift = a.scores[row];
  if (t.temperature > 0.0f) {
    const float total = simd_log_sum_exp(score);
    shift += total < 0.0f ? total : 0.0f;
    score += t.temperature * gumbel((ulong(t.key_high) << 32) | ulong(t.key_low), picked_token(a, pick));
    shift -= simd_log_sum_exp(score);
  }
  const float lowest = -3.4028234e38f;
  return lane >= t.width ? -INFINITY : score + shift > lowest ? score + shift : lowest;
}

inline void branch_tree(constant Branch& a, Place at) {
  if (at.simd > 0) return;
  const device BranchTree& t = a.trees[at.item];
  float scores[MAX_BRANCH_ROWS];
  for (int i = 0; i < t.rows; i++) scores[i] = child_score(a, t, t.first + i, at.lane);
  for (int row = t.next_first; row < t.next_first + t.next; row++) {
    int own = 0;
    for (int i = 1; i < t.rows; i++) own = scores[i] > scores[own] ? i : own;
    const float best = simd_max(scores[own]);
    const int pick = (t.first + own) * a.cols + at.lane;
    const int first = simd_min(scores[own] == best ? pick : 0x7fffffff);
    if (scores[own] == best && pick == first) {
      a.picks[row] = pick;
      a.parents[row] = t.first + own;
      a.tokens[row] = picked_token(a, pick);
      a.next_scores[row] = best;
      scores[own] = -INFINITY;
    }
  }
}
KERNEL(branch_trees, Branch, branch_tree)
