// The one translation unit. It is compiled without contraction, so that only fmaf fuses, and two kernels that
// share a formula round it alike.
#include <hardware.cuh>

#include "common.cuh"
#include "rows.cuh"
#include "residual.cuh"
#include "weights.cuh"
#include "product.cuh"
#include "product_exact.cuh"
#include "topk.cuh"
#include "choose.cuh"
#include "logits.cuh"
#include "branch.cuh"
#include "pairs.cuh"
#include "experts.cuh"
#include "keys.cuh"
#include "attention.cuh"
#include "attention_tiles.cuh"
#include "attention_halves.cuh"
#include "attention_wide.cuh"
#include "convolution.cuh"
#include "delta.cuh"
