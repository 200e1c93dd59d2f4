package backend

import (
	"math"

	"github.com/specdec/specdec/internal/sample"
)

// Rank fills a Ranking with the best tokens of each row of logits. The scratch tensor is dense, with two rows for
// each of those, so that one read fetches ids and log-probabilities. Its columns are how many tokens a row gets.
func Rank(device Backend, dst *sample.Ranking, scratch, logits Tensor) error {
	rows := logits.Rows
	device.TopK(TopK{IDs: scratch.Slice(0, rows), LogProbs: scratch.Slice(rows, rows), Logits: logits, Scale: 1})
	words, err := device.ReadInts(scratch)
	if err != nil {
		return err
	}
	dst.Reset(scratch.Cols)
	for i, id := range words[:len(words)/2] {
		dst.Tokens = append(dst.Tokens, min(max(id, 0), int32(logits.Cols-1))) // A row of NaN has no best.
		dst.LogProbs = append(dst.LogProbs, math.Float32frombits(uint32(words[len(words)/2+i])))
	}
	return nil
}
