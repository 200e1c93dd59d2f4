package control

import "slices"

// A history is what a drafter has offered and cost, from which its gain at another load follows without a try.
type history struct {
	// The mean tree's guesses, in bands by their chance.
	bands [16]struct{ guesses, tokens float64 }
	trees int
	costs curve // besides the pass, by sequences
}

func (h *history) noteTree(chances []float64) {
	const remembered = 64
	h.trees++
	share := 1 / float64(min(h.trees, remembered))
	for i := range h.bands {
		h.bands[i].guesses *= 1 - share
		h.bands[i].tokens *= 1 - share
	}
	for _, chance := range chances {
		band := &h.bands[min(int(chance*float64(len(h.bands))), len(h.bands)-1)]
		band.guesses, band.tokens = band.guesses+share, band.tokens+share*chance
	}
}

func (h *history) noteCost(sequences int, cost float64, round int) {
	h.costs.add(sequences, cost, round)
}

// forecast is the best rate that drafting promises. It is not known for a load beyond those that were measured.
func (h *history) forecast(sequences int, pass *curve) (rate float64, known bool) {
	n := float64(sequences)
	if n > loadStep*float64(h.costs.largest()) {
		return 0, false
	}
	rows, tokens := n, n
	for _, band := range slices.Backward(h.bands[:]) {
		rows, tokens = rows+n*band.guesses, tokens+n*band.tokens
		rate = max(rate, tokens/(h.costs.at(sequences)+pass.at(int(rows+0.5))))
	}
	return rate, true
}
