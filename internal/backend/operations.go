package backend

// Norm is x / √(mean(x²) + Epsilon) ⊙ Weight, over each run of Weight.Cols columns. The zero Norm is none.
type Norm struct {
	Weight  Tensor
	Epsilon float32
}

// Add is Out = (Out + Norm(In)) · Scale. Without In it only scales.
type Add struct {
	Out, In Tensor // In may be overwritten
	Norm    Norm
	Scale   float32 // 0 for none
}

// Linear is Out = Weights · Norm(In) + Bias.
type Linear struct {
	Out, In Tensor
	Norm    Norm
	Weights Matrix
	Bias    Tensor // optional: one row; for gated weights, the gate's and then the up projection's
	Add     bool   // add to Out instead; not for gated weights
	LastUse bool   // nothing reads In afterwards, so a device that fuses operations need never store it

	Activation Activation // of gated weights
}

// Experts adds to each row of Out its chosen experts' Down · GateUp · In, weighted by the softmax of Router.
// Ties go to the lower expert, and a row's experts are added in a fixed order.
type Experts struct {
	Out, In      Tensor
	Router       Tensor // a logit for each expert
	GateUp, Down Matrix
	Chosen       int
	Renormalize  bool // the chosen weights sum to 1
	Replace      bool // overwrite Out instead

	Activation Activation
	// These are optional and dense, with a row for each expert. A scale multiplies its expert's weight.
	GateUpBias, DownBias, Scales Tensor
}

// Attention norms and rotates Q and K, stores K and V in each row's slot, and attends with grouped heads.
// A row sees its span's committed positions, its ancestors and itself, and sums them in that order. Keys that it
// does not see are never used, so they may hold anything.
type Attention struct {
	Out, Q Tensor // without these, K and V are only stored
	// Q and K may be overwritten, and V may be K. Without both, nothing is stored, and the rows find what their slots already hold.
	K, V                Tensor
	QNorm, KNorm, VNorm Norm
	Scale               float32 // of the scores; 0 for 1/√Dim
	// Sinks is optional, and has one more logit for each query head's softmax. It has no value and is not scaled.
	Sinks Tensor
	// Rotary has n cosines and then n sines for each row. Channel j < n of a head is paired with j+n,
	// and channels from 2n on pass through.
	Rotary Tensor

	Layout       KVLayout
	State, Layer int // which of a span's states, and which of its layers

	Window        int  // if not 0, a row sees only keys less than this many positions behind it
	Bidirectional bool // a row also sees the later rows of its span, which is a chain
}

// Rows counts the rows of the pass, padding included.
func (a *Attention) Rows() int { return max(a.Q.Rows, a.K.Rows) }

// Conv is a causal convolution of each channel along a row's history, followed by SiLU.
type Conv struct {
	Out, In      Tensor
	Kernel       Tensor // [Taps, Channels]; the last tap is the row's own
	Layout       ConvLayout
	State, Layer int
}

// DeltaRule is the gated delta rule. With q and k of unit length (ε 1e-6 under the root) and q over √KeyDim,
// value head h uses key head h / (ValueHeads/KeyHeads):
//
//	S ← exp(Rate·softplus(A + Bias))·S
//	S ← S + k·(sigmoid(B)·(v − Sᵀk))ᵀ
//	Out = Norm(Sᵀq) ⊙ silu(Z)
type DeltaRule struct {
	Out          Tensor
	Q, K, V      Tensor // may be overwritten
	Z, A, B      Tensor
	Rate, Bias   Tensor // one row, a column for each value head; Rate is negative
	Norm         Norm
	Layout       DeltaLayout
	State, Layer int
}

// BlockConv convolves along the rows of each span, with nothing before its first row:
//
//	Out[t,c] = Σⱼ (Base[j,c] + Dynamic[t, j·groups + c/(channels/groups)]) · In[t−j,c]
type BlockConv struct {
	Out, In Tensor
	Base    Tensor // [taps, channels]
	Dynamic Tensor // [rows, taps·groups]
	Add     bool
}

// TopK finds each row's IDs.Cols largest logits, best first and ties to the lower id, and their
// log-probabilities under softmax(Scale·logits).
type TopK struct {
	IDs, LogProbs Tensor
	Logits        Tensor
	Scale         float32
}
