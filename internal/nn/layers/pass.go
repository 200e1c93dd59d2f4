package layers

import "github.com/specdec/specdec/internal/backend"

// A Pass is what layers run in: a device, the rows' rotary table, and scratch memory that is handed out like
// a stack. Passes of one shape get the same addresses, and allocate nothing after the first.
type Pass struct {
	backend.Backend
	Rotary backend.Tensor

	chunks []backend.Buffer
	top    Mark
}

// A Mark is a height of the scratch stack.
type Mark struct{ chunk, used int }

const (
	chunkElements = 1 << 19
	// A GPU's graphs hold addresses, so there a chunk should seldom be replaced.
	staticChunkElements = 1 << 22
	lineElements        = 16 // tensors start on cache lines
)

// outOfMemory unwinds a pass, so that layers need not check each tensor.
type outOfMemory struct{ error }

// Try is Run for work that can fail.
func (p *Pass) Try(work func() error) error {
	var failure error
	if err := p.Run(func() { failure = work() }); err != nil {
		return err
	}
	return failure
}

// Run empties the scratch stack and calls layers. Its tensors last until the next Run.
func (p *Pass) Run(layers func()) (err error) {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case outOfMemory:
			err = failure.error
		default:
			panic(failure)
		}
	}()
	p.top = Mark{}
	layers()
	return nil
}

// New returns a dense scratch tensor with stale contents. Call it within Run.
func (p *Pass) New(rows, cols int) backend.Tensor {
	size := (rows*cols + lineElements - 1) / lineElements * lineElements
	if p.top.used > 0 && !p.fits(size) {
		p.top = Mark{chunk: p.top.chunk + 1}
	}
	if !p.fits(size) {
		p.replaceTopChunk(max(size, chunkElements))
	}
	t := backend.Dense(p.chunks[p.top.chunk], rows, cols)
	t.Offset = p.top.used
	p.top.used += size
	return t
}

func (p *Pass) fits(size int) bool {
	return p.top.chunk < len(p.chunks) && (p.top.used+size)*backend.ElementBytes <= p.chunks[p.top.chunk].Bytes()
}

func (p *Pass) replaceTopChunk(size int) {
	if _, static := p.Backend.(backend.Static); static {
		size = (size + staticChunkElements - 1) / staticChunkElements * staticChunkElements
	}
	chunk, err := p.Alloc(size * backend.ElementBytes)
	if err != nil {
		panic(outOfMemory{err})
	}
	if p.top.chunk == len(p.chunks) {
		p.chunks = append(p.chunks, chunk)
		return
	}
	p.chunks[p.top.chunk].Free()
	p.chunks[p.top.chunk] = chunk
}

// LookUp returns a scratch tensor with a table's row for each token in a column.
func (p *Pass) LookUp(table backend.Matrix, tokens backend.Tensor) backend.Tensor {
	_, cols := table.Shape()
	out := p.New(tokens.Rows, cols)
	p.Embed(out, table, tokens)
	return out
}

// Scale multiplies x in place, unless the factor is 0, which stands for none.
func (p *Pass) Scale(x backend.Tensor, factor float32) {
	if factor != 0 && factor != 1 {
		p.Add(backend.Add{Out: x, Scale: factor})
	}
}

// SoftCap is Cap, unless the limit is 0, which stands for none.
func (p *Pass) SoftCap(x backend.Tensor, limit float32) {
	if limit != 0 {
		p.Cap(x, limit)
	}
}

// Pick returns a scratch tensor with the rows of x that a column lists.
func (p *Pass) Pick(x, rows backend.Tensor) backend.Tensor {
	out := p.New(rows.Rows, x.Cols)
	p.Gather(out, x, rows)
	return out
}

// Floats returns a scratch tensor with the values in rows of cols.
func (p *Pass) Floats(values []float32, cols int) backend.Tensor {
	t := p.New(len(values)/cols, cols)
	p.Write(t, values)
	return t
}

// Ints returns a scratch column with the values.
func (p *Pass) Ints(values []int32) backend.Tensor {
	t := p.New(len(values), 1)
	p.WriteInts(t, values)
	return t
}

// Mark returns the stack's height, for Release.
func (p *Pass) Mark() Mark { return p.top }

// Release gives back the tensors made since the mark.
func (p *Pass) Release(m Mark) { p.top = m }

// Free releases the scratch memory.
func (p *Pass) Free() {
	for _, chunk := range p.chunks {
		chunk.Free()
	}
	p.chunks = nil
}
