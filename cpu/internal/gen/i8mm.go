package main

import "github.com/specdec/specdec/cpu/internal/panel"

// i8mmKernels covers the formats whose levels need no putting together. The others keep NEON's products.
func (g *generator) i8mmKernels() {
	for _, f := range []panel.Format{panel.Q8, panel.Q4, panel.Q4Min} {
		g.product(f)
	}
	g.quantize(panel.Q8)
	g.shareQ8()
}

// A squares is a tile of an even number of rows on i8mm, where a register of sums has two channels of two rows, by channel.
// The registers of an even row have the first two of their four channels, and those of the next row have the others.
// Every sum is rounded as in a plain tile, which odd numbers of rows take.
type squares struct {
	*tile
	neon *neon
}

var (
	zipLow, zipHigh = instruction{"zip1.4s", 0x4e803800}, instruction{"zip2.4s", 0x4e807800}
	evens, odds     = instruction{"uzp1.4s", 0x4e801800}, instruction{"uzp2.4s", 0x4e805800}
	joinHalves      = instruction{"zip1.2d", 0x4ec03800}
	multiplySquares = instruction{"usmmla", 0x4e80ac00}
)

// These take the places of the input and the weights, besides one register that no tile reaches.
const vFirst, vSecond, vThird vec = 1, 2, 29

// ofPair is the register for what belongs to a pair of rows.
func ofPair(pair int) vec { return [...]vec{vInput, 3, 4}[pair] }

func (s squares) blocks() {
	s.rearrangeSums(zipLow, zipHigh)
	s.rewind(4)
	s.findScales(2)
	s.loop(rCount, panel.Block, func() {
		s.loadWords(panel.InputStart)
		s.eachPair(func(pair, _ int, low, high vec) {
			s.move(low, ofPair(pair))
			s.move(high, ofPair(pair))
		})
		for line := 0; line < panel.Block/4; line += 2 {
			s.multiplyLines(line)
			if line%panel.Planes > 0 && (s.format.HasBytes() || line > panel.Planes) {
				s.nextLines()
			}
		}
		s.fetchScales()
		s.scale()
		s.advance(s.format.InputRunBytes(), rX)
		s.advance(s.format.ScaleBytes(panel.Block), rScales)
	})
	s.rearrangeSums(evens, odds)
}

// eachPair visits the two registers of each pair of rows, for each vector of channels in turn.
func (s squares) eachPair(visit func(pair, vector int, low, high vec)) {
	for i := range s.weights {
		for pair := range len(s.sums) / 2 {
			visit(pair, i, s.sums[2*pair][i], s.sums[2*pair+1][i])
		}
	}
}

// rearrangeSums takes the sums in memory into squares, or back into rows.
func (s squares) rearrangeSums(first, second instruction) {
	s.eachPair(func(pair, i int, low, high vec) {
		s.load(word, vFirst, s.sumAt(2*pair, i))
		s.load(word, vSecond, s.sumAt(2*pair+1, i))
		s.neon.word(first, low, vFirst, vSecond)
		s.neon.word(second, high, vFirst, vSecond)
	})
	s.storeSums()
}

// loadWord spreads a word that follows the run of each row of a pair.
func (s squares) loadWord(dst vec, pair, offset int) {
	s.input(dst, s.wordAt(2*pair, offset))
	s.input(vThird, s.wordAt(2*pair+1, offset))
	s.neon.word(zipLow, dst, dst, vThird)
	s.neon.word(joinHalves, dst, dst, dst)
}

func (s squares) loadWords(offset int) {
	for pair := range len(s.sums) / 2 {
		s.loadWord(ofPair(pair), pair, offset)
	}
}

// multiplyLines takes eight values of the block, from two adjacent planes.
func (s squares) multiplyLines(line int) {
	for pair := range len(s.sums) / 2 {
		for r, v := range []vec{ofPair(pair), vThird} {
			s.emit("FMOVD %s, F%d", s.neon.m(s.inputAt(2*pair+r, 4*line)), v)
		}
		s.neon.word(joinHalves, ofPair(pair), ofPair(pair), vThird)
	}
	s.eachPair(func(pair, i int, low, high vec) {
		if pair == 0 {
			for k, v := range []vec{vThird, vSecond} {
				s.machine.weights(s.format, v, strides(rW, line%panel.Planes+k, 4*i*s.lanes()), !s.format.HasBytes() && line >= panel.Planes)
			}
			s.neon.word(zipLow, vFirst, vThird, vSecond)
			s.neon.word(zipHigh, vSecond, vThird, vSecond)
		}
		s.neon.word(multiplySquares, low, vFirst, ofPair(pair))
		s.neon.word(multiplySquares, high, vSecond, ofPair(pair))
	})
}

func (s squares) scale() {
	for pair := range len(s.sums) / 2 {
		s.loadWord(vFirst, pair, panel.InputScale)
		s.loadWord(vSecond, pair, panel.InputBias)
		for i := range s.weights {
			s.timesPlus(s.sums[2*pair][i], vFirst, vSecond)
			s.timesPlus(s.sums[2*pair+1][i], vFirst, vSecond)
		}
	}
	s.withTerms(0, func(pair, i int, low, high vec) {
		s.timesPlusMemory(low, vFirst, s.sumAt(2*pair, i))
		s.timesPlusMemory(high, vSecond, s.sumAt(2*pair+1, i))
	})
	if s.format.HasMinima() {
		s.loadWords(panel.InputTotal)
		s.withTerms(2*panel.Width, func(pair, _ int, low, high vec) {
			s.do(addProduct, low, vFirst, ofPair(pair))
			s.do(addProduct, high, vSecond, ofPair(pair))
		})
	}
	s.storeSums()
}

// withTerms is eachPair with the channels' scales or minima in vFirst and vSecond.
func (s squares) withTerms(offset int, visit func(pair, vector int, low, high vec)) {
	s.eachPair(func(pair, i int, low, high vec) {
		if pair == 0 {
			s.load(f16, vSecond, at(rScales, offset+2*i*s.lanes()))
			s.neon.word(zipLow, vFirst, vSecond, vSecond)
			s.neon.word(zipHigh, vSecond, vSecond, vSecond)
		}
		visit(pair, i, low, high)
	})
}
