// Convolutions along a sequence.
#pragma once

// A Lineage is the host's account of a pass's spans and rows, for one fixed state. No kernel writes it.
struct Lineage {
  struct Span {
    float *state, *tape;
    int first, rows, certain, unused;
  };
  struct Row {
    int span;    // −1 for padding
    int parent;  // in the span
  };
  const int* words;

  DEVICE const Row& row(int i) const { return reinterpret_cast<const Row*>(words + 2)[i]; }
  DEVICE Span span(int i) const { return reinterpret_cast<const Span*>(words + words[0])[i]; }
};

// The state is [layer, input, channel], oldest input first, and the tape [guess, layer, channel].
struct ConvLayout {
  int layers, channels, taps, layer;

  DEVICE float* input(float* state, int layer, int i) const { return state + (u64(layer) * (taps - 1) + i) * channels; }
  DEVICE float* taped(float* tape, int layer, int guess) const { return tape + (u64(guess) * layers + layer) * channels; }

  template <class Source>
  DEVICE void shift(float* state, int layer, int channel, int count, Source source) const {
    for (int i = 0; i < taps - 1; i++)
      input(state, layer, i)[channel] = i + count < taps - 1 ? input(state, layer, i + count)[channel] : source(i + count - (taps - 1))[channel];
  }
};

struct Conv {
  Lineage lineage;
  ConvLayout layout;
  View out, in, kernel;
};

constexpr int CONV_CHANNELS = 4;  // of one thread

template <class Visit>
DEVICE void each_channel(const Conv& a, Visit visit) {
#pragma unroll
  for (int i = 0; i < CONV_CHANNELS; i++) {
    const int channel = (blockIdx.y * CONV_CHANNELS + i) * blockDim.x + threadIdx.x;
    if (channel < a.layout.channels) visit(i, channel);
  }
}

KERNEL(conv, Conv, 256, 1) {
  release_next();
  const int index = a.lineage.row(blockIdx.x).span;
  const Lineage::Span span = index >= 0 ? a.lineage.span(index) : Lineage::Span{};
  float sums[CONV_CHANNELS] = {};
  await_previous();
  if (index >= 0) {
    const int own = blockIdx.x - span.first;
#pragma unroll 4
    for (int tap = a.layout.taps - 1, row = own; tap >= 0; tap--) {  // negative rows count back through the state
      const float* x = row >= 0 ? a.in.row(span.first + row) : a.layout.input(span.state, a.layout.layer, a.layout.taps - 1 + row);
      row = row >= span.certain && row >= 0 ? a.lineage.row(span.first + row).parent : row - 1;
      each_channel(a, [&](int i, int channel) { sums[i] = fmaf(a.kernel.row(tap)[channel], x[channel], sums[i]); });
    }
    if (own >= span.certain)
      each_channel(a, [&](int, int channel) { a.layout.taped(span.tape, a.layout.layer, own - span.certain)[channel] = a.in.row(blockIdx.x)[channel]; });
  }
  each_channel(a, [&](int i, int channel) { a.out.row(blockIdx.x)[channel] = silu(sums[i]); });
}

KERNEL(conv_advance, Conv, 256, 1) {
  begin();
  const Lineage::Span span = a.lineage.span(blockIdx.x);
  if (thread_in_row() >= a.layout.channels) return;
  a.layout.shift(span.state, a.layout.layer, thread_in_row(), span.certain, [&](int i) { return a.in.row(span.first + i); });
}

constexpr int MAX_REPLAYED = 15;

struct Tape {
  float *state, *tape;
  int guesses[MAX_REPLAYED], count;
};

struct ConvReplay {
  Tape tape;
  ConvLayout layout;
};

KERNEL(conv_replay, ConvReplay, 256, 1) {
  begin();
  if (thread_in_row() >= a.layout.channels) return;
  a.layout.shift(a.tape.state, blockIdx.x, thread_in_row(), a.tape.count,
                 [&](int i) { return a.layout.taped(a.tape.tape, blockIdx.x, a.tape.guesses[i]); });
}

struct BlockConv {
  Lineage lineage;
  View out, in, base, dynamic;
  int taps, add;
};

KERNEL(block_conv, BlockConv, 256, 1) {
  begin();
  const int row = blockIdx.x, channel = thread_in_row(), span = a.lineage.row(row).span;
  if (channel >= a.in.cols) return;
  const int groups = a.dynamic.cols / a.taps, taps = span < 0 ? 0 : min(a.taps, row - a.lineage.span(span).first + 1);
  float sum = 0;
  for (int j = 0; j < taps; j++)
    sum = fmaf(a.base.row(j)[channel] + a.dynamic.row(row)[j * groups + channel / (a.in.cols / groups)], a.in.row(row - j)[channel], sum);
  a.out.row(row)[channel] = a.add ? a.out.row(row)[channel] + sum : sum;
}
