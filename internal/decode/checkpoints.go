package decode

import (
	"slices"

	"github.com/specdec/specdec/internal/decode/budget"
)

const (
	fewestCheckpoints, mostCheckpoints = 4, 16
	checkpointInterval                 = 512
	// A template may rewrite about this many tokens at the end of a prompt.
	rewrittenTokens = 32
)

// planCheckpoints chooses where a prompt's state is kept for later texts. An earlier text parted from it at branch.
func (l *Loop) planCheckpoints(g *Generation, branch int) {
	if !l.keepsPrefixes() || !g.state.Forkable() {
		return
	}
	// A state that cannot rewind stops a token short, since the same prompt must run its last token again.
	end, wanted := len(g.Prompt), []int{branch}
	if !l.traits.Rewinds {
		end, wanted = end-1, append(wanted, l.likelyBranches(g.Prompt)...)
	}
	g.stopAt(end)
	planned, most := []int{g.committed, end}, l.checkpointsFor(g)
	for _, length := range wanted {
		near := func(other int) bool { return other != end && max(length-other, other-length) < leastShared }
		if length > g.committed && length < end && len(planned) <= most && !slices.ContainsFunc(planned, near) {
			planned = append(planned, length)
			g.stopAt(length)
		}
	}
}

// checkpointsFor is how many checkpoints of a prompt fit half of the store, unless those are too few.
func (l *Loop) checkpointsFor(g *Generation) int {
	if len(l.Info.Footprints) == 0 { // Each may be a whole copy.
		return fewestCheckpoints
	}
	footprints := slices.Concat(l.Info.Footprints, l.draftFootprints(g.state.Session != nil))
	each := max(1, budget.CheckpointBytes(footprints, len(g.Prompt), l.PrefillRows))
	return min(max(min(l.prefixes.Budget, l.limit())/2/each, fewestCheckpoints), mostCheckpoints)
}

// likelyBranches lists where later prompts may part from one, likeliest first: after its last message, after its
// first, which is often shared, after the one before the last, and then at intervals.
func (l *Loop) likelyBranches(prompt []int32) (lengths []int) {
	var ends []int // of messages
	for i, token := range prompt {
		if slices.Contains(l.Info.EndTokens, token) {
			ends = append(ends, i+1)
		}
	}
	n := len(ends)
	if tail := len(prompt) - rewrittenTokens; tail >= 2*rewrittenTokens && (n == 0 || ends[n-1] < tail) {
		lengths = append(lengths, tail)
	}
	if n > 0 {
		lengths = append(lengths, ends[n-1], ends[0], ends[max(0, n-2)])
	}
	// The intervals halve in turn, so that a few checkpoints are spread over the whole prompt.
	for parts := 2; len(prompt)/parts >= checkpointInterval/2 && parts <= mostCheckpoints; parts *= 2 {
		for odd := 1; odd < parts; odd += 2 {
			length := len(prompt) * odd / parts
			if i, _ := slices.BinarySearch(ends, length+1); i > 0 && ends[i-1] > length-len(prompt)/parts/2 {
				length = ends[i-1]
			}
			lengths = append(lengths, length)
		}
	}
	return lengths
}

func (g *Generation) stopAt(length int) {
	if i, found := slices.BinarySearch(g.stops, length); !found {
		g.stops = slices.Insert(g.stops, i, length)
	}
}

// chunkEnd is the furthest that a prompt's next chunk may go.
func (g *Generation) chunkEnd() int {
	end := g.prefillEnd()
	if i, _ := slices.BinarySearch(g.stops, g.committed+1); i < len(g.stops) {
		end = min(end, g.stops[i])
	}
	if g.WantPromptLogprobs {
		end = min(end, g.committed+promptLogitRows)
	}
	return end
}

// checkpoint keeps the state of a prompt that has come to a stop, if there is room for it.
func (l *Loop) checkpoint(g *Generation) {
	if _, stopped := slices.BinarySearch(g.stops, g.committed); !stopped {
		return
	}
	l.changed = true // Its followers can start.
	if !l.keepsPrefixes() || !g.state.Forkable() || !l.makeRoom(l.forkBytes(g.committed, g.state.Session != nil)) {
		return
	}
	if fork, ok := g.state.Fork(g.committed, true); ok {
		text := g.textUpTo(g.committed)
		text.State = fork
		l.prefixes.Keep(text)
	}
}
