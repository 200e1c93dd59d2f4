// Routing around the experts' products. A choice is one of a row's experts: row · chosen + rank.

struct Experts {
  View out, router;
  View results;  // a row for each choice
  device int* experts;
  device float* shares;
  device Batch* batches;
  const device float* scales;  // optional
  int chosen, renormalize, choices, tile_rows;
  int replace, unused;
};

// A simdgroup routes a row.
inline void route_row(constant Experts& a, Place at) {
  const device float* logits = row_of(a.router, at.item);
  const int first = at.item * a.chosen;
  Ranked offer = first_offer(logits, a.router.cols, at.lane);
  const float top = simd_max(offer.value);
  float mass = a.renormalize != 0 ? 0.0f : simd_mass(logits, a.router.cols, at.lane, top, 1.0f);
  for (int rank = 0; rank < a.chosen; rank++) {
    const Ranked best = take_best(logits, a.router.cols, at.lane, offer);
    const float share = exp(best.value - top);
    if (a.renormalize != 0) mass += share;
    if (at.lane != 0) continue;
    a.experts[first + rank] = best.index;
    a.shares[first + rank] = a.scales != nullptr ? share * a.scales[best.index] : share;
  }
  for (int rank = 0; at.lane == 0 && rank < a.chosen; rank++) a.shares[first + rank] /= mass;
}
KERNEL(experts_route, Experts, route_row)

// Groups the choices by expert, so that its weights are read once for a tile of rows. Every tile_rows-th choice
// of an expert leads a batch, and the batches of the other choices are empty.
inline void batch_choice(constant Experts& a, Place at) {
  if (at.index >= a.choices) return;
  const int expert = a.experts[at.index];
  int earlier = 0, count = 0;
  for (int i = 0; i < at.index; i++) earlier += a.experts[i] == expert ? 1 : 0;
  for (int i = at.index; earlier % a.tile_rows == 0 && i < a.choices && count < a.tile_rows; i++) {
    if (a.experts[i] == expert) a.batches[at.index].rows[count++] = i;
  }
  a.batches[at.index].expert = expert;
  a.batches[at.index].count = count;
}
KERNEL(experts_batch, Experts, batch_choice)

inline void combine_element(constant Experts& a, Place at) {
  if (at.index >= a.out.cols) return;
  float sum = 0.0f;
  for (int choice = at.item * a.chosen; choice < (at.item + 1) * a.chosen; choice++) {
    sum = fma(a.shares[choice], row_of(a.results, choice)[at.index], sum);
  }
  device float* out = row_of(a.out, at.item) + at.index;
  *out = a.replace != 0 ? sum : *out + sum;
}
KERNEL(experts_combine, Experts, combine_element)
