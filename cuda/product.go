package cuda

import (
	"math"
	"math/bits"

	"github.com/specdec/specdec/internal/backend"
)

// These were chosen by measuring an H100 and an H200.
const (
	narrowest, widest = 16, 128 // rows that a block takes, but for doubling in prefill
	mostTeams         = 5       // of the narrowest quantised kernel
	longSplit         = 16      // steps
	maxSplits         = 8
	// A matrix is divided for this many multiprocessors on any card, since the division decides the rounding.
	wantedBlocks = 132
	// With this many blocks of rows and channels, the summed axis need not be divided among more.
	defaultEnoughBlocks = 100

	// A ring of tiles takes a multiprocessor's shared memory, or half of it.
	wholeRing, prefillRing, halfRing = 226 << 10, 200 << 10, 98 << 10
	// More than half keeps two blocks from landing on one multiprocessor, which could not feed both.
	overHalf = 115 << 10
	// A narrow quantised product gains more from leaving room for the kernels around it than from a longer ring.
	quantisedRing, quantisedLead = 120 << 10, 4

	usualLead     = 5
	smallMatrix   = 4 << 20 // bytes that arrive in about a launch's time
	bytesPerCycle = 2000    // a little more than memory delivers
)

const teamThreads, fetchingThreads, barrierBytes = 128, 64, 1024

type productArgs struct {
	stack                         stack
	in                            operand
	out                           view
	next                          operand
	bias, experts                 address
	expertBytes, splitStride      uint64
	rows, splits                  int32
	usedRows, sharedInput, routed int32
	ringBytes, lead, pace         int32
	activation                    backend.Activation
}

// A cut is how a product is divided among blocks. Only its splits change the result.
type cut struct {
	width, teams, splits  int  // a block has a team of warps for each panel
	folded                bool // a block takes all splits
	ringBytes, leastBytes int  // of shared memory
	lead, pace            int  // as the kernel takes them
	mostBlocks            int  // If not 0, so many blocks take all jobs in turn.
}

// outputs is how many sums the product leaves for each result.
func (c cut) outputs() int {
	if c.folded {
		return 1
	}
	return c.splits
}

func widthFor(rows int) int { return min(widest, max(narrowest, 1<<bits.Len(uint(rows-1)))) }

// divide makes as many blocks as can each have a multiprocessor. It gives 0 blocks for a matrix that needs more.
func (s *stack) divide() (blocks, teams, splits int) {
	const shortest = 4 // tiles of a split
	teams, splits = 2, 1
	for _, t := range [...]int{2, 3, 1} {
		groups, most := s.blocks(t), 1
		if s[0].gated == 0 {
			most = max(1, min(wantedBlocks/groups, int(s[0].tiles)/shortest, maxSplits))
		}
		if n := groups * most; n <= wantedBlocks && n > blocks+blocks/8 {
			blocks, teams, splits = n, t, most
		}
	}
	return blocks, teams, splits
}

// cutFor is told whether the results lie in aligned pairs.
func (d *device) cutFor(s *stack, rows int, paired bool) cut {
	if s[0].exact() {
		return cut{splits: 1}
	}
	blocks, teams, splits := s.divide()
	size, quantised := s.sum(weights.size), s.quantised()
	c := cut{width: widthFor(rows), teams: teams, splits: splits, ringBytes: wholeRing, leastBytes: overHalf, lead: 3}
	switch {
	case rows > widest && size <= smallMatrix && c.fit(s, rows):
	case rows > widest:
		c.ringBytes, c.mostBlocks = prefillRing, d.stream.Multiprocessors
		if ceilDiv(rows, widest)*s.blocks(1)/2 >= d.enoughBlocks {
			c.teams, c.folded = 2, splits > 1
		}
		// Folding in memory pays if the splits are long and the blocks still fill the card.
		foldsInMemory := paired && s[0].steps() >= splits*longSplit && rows/(2*widest)*s.blocks(2) >= d.enoughBlocks
		if (!c.folded || foldsInMemory) && c.teams == 2 && d.hopper && !quantised && rows%(2*widest) == 0 {
			c.width *= 2
		}
	case blocks == 0 && quantised && c.width == narrowest && s.blocks(mostTeams) <= d.stream.Multiprocessors:
		for c.ringBytes, c.lead = quantisedRing, quantisedLead; s.blocks(c.teams) > d.stream.Multiprocessors; {
			c.teams++
		}
	case blocks == 0:
		c.ringBytes, c.leastBytes, c.lead = halfRing, 0, usualLead
		c.mostBlocks = 2 * d.stream.Multiprocessors
	case d.hopper && size > smallMatrix:
		c.lead, c.pace = math.MaxInt32, blocks*teams*s[0].stepBytes()/bytesPerCycle
		if quantised {
			c.pace /= 2
		}
		if quantised && c.width == narrowest {
			c.ringBytes, c.lead = quantisedRing, quantisedLead
		}
	case !d.hopper:
		c.spread(s, d.stream.Multiprocessors)
	}
	return c
}

// fit gives a small matrix the fewest teams with which all its blocks run at once, and reports whether any do.
func (c *cut) fit(s *stack, rows int) bool {
	for teams := 1; teams <= 3; teams++ {
		if ceilDiv(rows, c.width)*s.blocks(teams)*c.splits <= wantedBlocks {
			c.teams = teams
			return true
		}
	}
	return false
}

// spread suits the teams to a card with another number of multiprocessors, so that the busiest has the fewest panels.
func (c *cut) spread(s *stack, multiprocessors int) {
	busiest := func(teams int) int { return ceilDiv(s.blocks(teams)*c.splits, multiprocessors) * teams }
	for _, teams := range [...]int{3, 2} {
		if busiest(teams) < busiest(c.teams) {
			c.teams = teams
		}
	}
	c.mostBlocks = multiprocessors
}

func (d *device) launchExactProduct(args *productArgs) {
	const mostBlocks, lanes = 1<<16 - 1, 8
	k, together := exactProductKernel, 2
	if args.rows > widest {
		k, together = wideExactProductKernel, 8
	}
	groups := ceilDiv(int(args.stack[0].channels), together>>args.stack[0].gated)
	launch(d, k, blocks(ceilDiv(int(args.rows), narrowest), min(groups, mostBlocks), 1, narrowest*lanes), *args)
}

// ring gives the shared memory for a block's stages, if it takes that many jobs.
func (c cut) ring(s *stack, jobs, room int) (bytes int) {
	const inputAlignment = 1024
	for _, w := range s.pieces() {
		stage := roundUp(c.teams*w.stepBytes(), inputAlignment) + w.stepTiles()*c.width*stepCols*2
		// A team may hold one stage while it waits for the next, so a ring of one would hang.
		bytes = max(bytes, stage*max(2, min(min(c.ringBytes, room)/stage, jobs*ceilDiv(w.steps(), c.outputs()))))
	}
	return bytes
}

func (d *device) launchProduct(args *productArgs, c cut) {
	s, room := &args.stack, d.stream.SharedBytes-barrierBytes
	if s[0].exact() {
		d.launchExactProduct(args)
		return
	}
	for c.teams > 1 && c.ring(s, 1, room) > room {
		c.teams--
	}
	for i := range s.pieces() {
		s[i].blocks = int32(ceilDiv(s[i].panels(), c.teams))
	}
	jobs := ceilDiv(int(args.rows), c.width) * s.blocks(c.teams) * c.outputs()
	shape := blocks(jobs, 1, 1, c.teams*teamThreads+fetchingThreads)
	if c.mostBlocks > 0 && len(s.pieces()) == 1 {
		shape.Grid[0] = int32(min(jobs, c.mostBlocks))
	}
	args.ringBytes = int32(c.ring(s, ceilDiv(jobs, int(shape.Grid[0])), room))
	shape.Shared = barrierBytes + max(args.ringBytes, int32(min(c.leastBytes, room)))
	args.splits, args.lead, args.pace = int32(c.splits), int32(c.lead), int32(c.pace)
	launch(d, productShape{s.quantised(), c.width, c.folded}.kernel(), shape, *args)
}
