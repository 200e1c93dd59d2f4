package nn

import (
	"math"
	"slices"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/target"
)

// InventHistory gives a built-in model's new sequence n positions without running them, so that a benchmark
// reaches a long context at once. The states take their real memory, but what they hold has no meaning.
func InventHistory(s target.Sequence, n int) error {
	own := s.(*sequence)
	var span backend.Span
	for own.cache.Len() < n {
		rows := min(n-own.cache.Len(), chunkRows)
		step, path := cache.Step{Tokens: make([]int32, rows), Certain: rows}, make([]int, rows)
		for i := range rows {
			step.Parents, path[i] = append(step.Parents, i-1), i
		}
		if err := own.cache.Begin(step); err != nil {
			return err
		}
		own.model.describe(&span, own.cache)
		if err := s.Commit(path); err != nil {
			return err
		}
	}
	small := math.Float32frombits(0x3000_3000) // small and normal as one float32, and as two halves of either kind
	for _, buffer := range slices.Concat(span.States...) {
		if buffer != nil {
			size := buffer.Bytes() / backend.ElementBytes
			own.model.pass.Write(backend.Dense(buffer, 1, size), slices.Repeat([]float32{small}, size))
		}
	}
	return own.model.pass.Sync()
}
