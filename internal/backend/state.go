package backend

// A Span is one sequence's adjacent rows in a pass. Its row i is stored in slot Length+i, and stands at
// position Length plus the number of its ancestors.
type Span struct {
	First   int   // the first row's index in the pass
	Length  int   // committed positions
	Parents []int // for each row, an earlier row of the span; −1 for the first alone
	// Certain counts the leading rows that will be committed. They form a chain from whose last row the rest,
	// the guesses, descend. Certain rows advance a recurrent state; guesses go on its tape.
	Certain int
	// HiddenFrom up to HiddenTo are committed positions that no row sees.
	HiddenFrom, HiddenTo int
	// States has the buffers of each state: a KV state's pages (nil where no row can see), or a recurrent
	// state and its tape (nil while there have been no guesses).
	States [][]Buffer
}

// PageSlots is how many positions a page of keys and values holds.
const PageSlots = 64

// KVLayout is the shape of a state of keys and values. A device arranges a page as it likes.
type KVLayout struct {
	Layers, Heads, Dim int
	Exact              bool // float32 rather than 16 bits
	Quantised          bool // 8 bits rather than 16, on a device that QuantisesKV
}

// SlotBytes is the size of one key or value, with room to pad it to a multiple of 32 channels, and for its scales.
func (l KVLayout) SlotBytes() int {
	const scaleBytes = 16
	switch padded := (l.Dim + 31) / 32 * 32; {
	case l.Exact:
		return 4 * padded
	case l.Quantised:
		return padded + scaleBytes
	default:
		return 2 * padded
	}
}

// PageBytes is the size of one page of all layers.
func (l KVLayout) PageBytes() int { return l.Layers * l.Heads * 2 * PageSlots * l.SlotBytes() }

// MaxQuantisedDim is the widest head whose scales fit in a slot.
const MaxQuantisedDim = 256

// QuantisesKV reports whether a device was asked to keep keys and values in 8 bits.
func QuantisesKV(device Backend) bool {
	d, ok := device.(interface{ QuantisesKV() bool })
	return ok && d.QuantisesKV()
}

// A Recurrence is the shape of a fixed state: a ConvLayout or a DeltaLayout. All zeros is its start.
type Recurrence interface {
	StateBytes() int
	TapeBytes(guesses int) int
}

// ConvLayout is the shape of a convolution's last inputs.
type ConvLayout struct{ Layers, Channels, Taps int }

// StateBytes covers the Taps−1 inputs before the next.
func (l ConvLayout) StateBytes() int { return l.TapeBytes(l.Taps - 1) }

// TapeBytes covers each guess's input.
func (l ConvLayout) TapeBytes(guesses int) int { return guesses * l.Layers * l.Channels * ElementBytes }

// DeltaLayout is the shape of the delta rule's matrices.
type DeltaLayout struct{ Layers, KeyHeads, ValueHeads, KeyDim, ValueDim int }

// StateBytes covers a matrix for each value head.
func (l DeltaLayout) StateBytes() int {
	return l.Layers * l.ValueHeads * l.KeyDim * l.ValueDim * ElementBytes
}

// TapeBytes covers each guess's keys, corrections and decays.
func (l DeltaLayout) TapeBytes(guesses int) int {
	return guesses * l.Layers * (l.KeyHeads*l.KeyDim + l.ValueHeads*(l.ValueDim+1)) * ElementBytes
}

// A StateSpec is a model's account of one of its states: keys and values, or else a recurrence.
type StateSpec struct {
	Name       string
	KV         KVLayout
	Window     int // of the layers that read the keys; 0 for none
	Recurrence Recurrence
}
