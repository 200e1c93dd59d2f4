package cuda

import (
	"math"
	"math/bits"

	"github.com/specdec/specdec/internal/backend"
)

// These were chosen by measuring an H100.
const (
	narrowest, widest = 16, 128 // rows that a block takes, but for doubling in prefill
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
	quantisedRing, quantisedLead = 120 << 10, 2

	usualLead     = 5
	smallMatrix   = 4 << 20 // bytes that arrive in about a launch's time
	bytesPerCycle = 2000    // a little more than memory delivers
)

type productArgs struct {
	weights                  weights
	in                       operand
	out                      view
	next                     operand
	bias, experts            address
	expertBytes, splitStride uint64
	rows, splits             int32
	stages, lead, pace, _    int32
}

// A cut is how a product is divided among blocks. Only its splits change the result.
type cut struct {
	width, teams, splits  int  // a block has a team of warps for each panel
	folded                bool // a block takes all splits
	ringBytes, leastBytes int  // of shared memory
	lead, pace            int  // as the kernel takes them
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
func (w weights) divide() (blocks, teams, splits int) {
	const shortest = 4 // tiles of a split
	teams, splits = 2, 1
	for _, t := range [...]int{2, 3, 1} {
		groups, s := ceilDiv(w.panels(), t), 1
		if w.gated == 0 {
			s = max(1, min(wantedBlocks/groups, int(w.tiles)/shortest, maxSplits))
		}
		if n := groups * s; n <= wantedBlocks && n > blocks+blocks/8 {
			blocks, teams, splits = n, t, s
		}
	}
	return blocks, teams, splits
}

func (d *device) cutFor(w weights, rows int) cut {
	if w.exact() {
		return cut{splits: 1}
	}
	blocks, teams, splits := w.divide()
	c := cut{width: widthFor(rows), teams: teams, splits: splits, ringBytes: wholeRing, leastBytes: overHalf, lead: 3}
	switch {
	case rows > widest && w.size() <= smallMatrix && c.fit(w, rows):
	case rows > widest:
		c.ringBytes = prefillRing
		if ceilDiv(rows, widest)*w.panels()/2 >= d.enoughBlocks {
			c.teams, c.folded = 2, splits > 1
		}
		if !c.folded && c.teams == 2 && d.hopper && !w.quantised() && rows%(2*widest) == 0 {
			c.width *= 2
		}
	case blocks == 0:
		c.ringBytes, c.leastBytes, c.lead = halfRing, 0, usualLead
	case d.hopper && w.size() > smallMatrix:
		c.lead, c.pace = math.MaxInt32, blocks*teams*w.stepBytes()/bytesPerCycle
		if w.quantised() {
			c.pace /= 2
		}
		if w.quantised() && c.width == narrowest {
			c.ringBytes, c.lead = quantisedRing, quantisedLead
		}
	}
	return c
}

// fit gives a small matrix the fewest teams with which all its blocks run at once, and reports whether any do.
func (c *cut) fit(w weights, rows int) bool {
	for teams := 1; teams <= 3; teams++ {
		if ceilDiv(rows, c.width)*ceilDiv(w.panels(), teams)*c.splits <= wantedBlocks {
			c.teams = teams
			return true
		}
	}
	return false
}

func (d *device) launchExactProduct(args productArgs) {
	const mostBlocks, lanes = 1<<16 - 1, 8
	k, together := exactProductKernel, 2
	if args.rows > widest {
		k, together = wideExactProductKernel, 8
	}
	groups := ceilDiv(int(args.weights.channels), together>>args.weights.gated)
	launch(d, k, blocks(ceilDiv(int(args.rows), narrowest), min(groups, mostBlocks), 1, narrowest*lanes), args)
}

func (d *device) launchProduct(args productArgs, c cut) {
	const teamThreads, fetchingThreads, barrierBytes, resultStride = 128, 64, 1024, panelChannels + 4
	const inputAlignment = 1024
	w, rows := args.weights, int(args.rows)
	if w.exact() {
		d.launchExactProduct(args)
		return
	}
	k, room := productShape{int(w.bits), c.width, c.folded}.kernel(), d.stream.SharedBytes-barrierBytes
	resultBytes := c.width * resultStride * backend.ElementBytes
	teams := min(c.teams, room/resultBytes)
	stageBytes := roundUp(teams*w.stepBytes(), inputAlignment) + w.stepTiles()*c.width*stepCols*2
	// A team may hold one stage while it waits for the next, so a ring of one would hang.
	stages := min(max(2, min(c.ringBytes, room)/stageBytes), ceilDiv(w.steps(), c.outputs()))
	shape := blocks(ceilDiv(rows, c.width), ceilDiv(w.panels(), teams), c.outputs(), teams*teamThreads+fetchingThreads)
	shape.Shared = int32(barrierBytes + max(stages*stageBytes, teams*resultBytes, min(c.leastBytes, room)))
	args.splits, args.stages, args.lead, args.pace = int32(c.splits), int32(stages), int32(c.lead), int32(c.pace)
	launch(d, k, shape, args)
}
