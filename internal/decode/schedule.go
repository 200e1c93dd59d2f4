package decode

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode/budget"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

// promptLogitRows bounds the memory for the logits of a prompt's chunk.
const promptLogitRows = 64

// A pass is the Generations that have rows in one pass of the target.
type pass struct {
	members []member
	rows    int // that are no guesses
	prefill bool
	batch   exec.Batch
}

// A member is a Generation's part in a pass. Its rows are some certain tokens, and then the first guesses of its tree.
type member struct {
	*Generation
	position, certain int // of its first row, and how many are certain
	tree              draft.Tree
	guesses           int
	asked             bool       // the drafter was asked for its tree
	forced            int        // how many of the first nodes are text that a grammar forces
	rest              draft.Tree // scratch for the others
	decodes           bool       // its one certain row is an anchor
	endsText          bool       // its last certain row is the text's last token so far, and so gives the next

	firstRow, firstLogits int   // in the pass
	anchorLogits          int   // likewise; those of its guesses follow
	path                  []int // the rows to keep, counted from its first
	settled               bool  // the path is committed
	err                   error
}

func (p *pass) reset() { p.members, p.rows, p.prefill = p.members[:0], 0, false }

// join adds a Generation's next tokens. The member keeps the slices of the last one in its place.
func (p *pass) join(g *Generation, rows int, decodes bool) {
	p.members = slices.Grow(p.members, 1)[:len(p.members)+1]
	m := &p.members[len(p.members)-1]
	*m = member{
		Generation: g, position: g.committed, certain: rows, decodes: decodes, endsText: g.committed+rows >= len(g.Tokens),
		tree: draft.Tree{Nodes: m.tree.Nodes[:0]}, rest: m.rest, path: m.path[:0],
	}
	for row := range rows {
		m.path = append(m.path, row)
	}
	p.rows, p.prefill = p.rows+rows, p.prefill || !decodes
}

func (l *Loop) maxRows() int {
	if l.Info.MaxRows > 0 {
		return l.Info.MaxRows
	}
	return math.MaxInt32
}

// schedule fills a pass that fits the budget. It is empty if the last running Generation had to give way.
func (l *Loop) schedule(p *pass) {
	for l.assign(p); !l.reserve(p); l.assign(p) {
		if !l.giveWay() {
			l.fail(l.running[0], fmt.Errorf("%w: its states outgrew the %s for them", target.ErrOutOfMemory, budget.Mebibytes(l.StateBytes)))
		}
	}
}

// assign gives a row to each Generation that is decoding, and shares what time is left among the prompts.
func (l *Loop) assign(p *pass) {
	p.reset()
	chunks := l.round.chunks[:0]
	for _, g := range l.running {
		if !g.decoding() {
			chunks = append(chunks, chunk{Generation: g, distance: l.distance(g)})
		} else if p.rows < l.maxRows() {
			p.join(g, 1, true)
		}
	}
	l.round.chunks = chunks
	if len(chunks) == 0 || l.pacer.skips(p.rows) {
		return
	}
	// The oldest has half, so that it cannot starve. The rest goes to the shortest first, which are soonest done.
	left := l.prefillAllowance(p.rows, chunks[0].Generation)
	half := allowance{(left.rows + 1) / 2, left.seconds / 2}
	left.rows, left.seconds = left.rows-half.rows, half.seconds
	l.extend(&chunks[0], &half)
	left.rows, left.seconds = left.rows+half.rows, left.seconds+half.seconds
	slices.SortStableFunc(chunks, func(a, b chunk) int { return cmp.Compare(a.distance, b.distance) })
	for i := range chunks {
		l.extend(&chunks[i], &left)
		if chunks[i].rows > 0 {
			p.join(chunks[i].Generation, chunks[i].rows, false)
		}
	}
}

// A chunk is the rows of a prompt in one pass.
type chunk struct {
	*Generation
	rows, distance int
}

// distance is how many rows a prompt is from its end, or from that of a shorter one that waits for it.
func (l *Loop) distance(g *Generation) int {
	end := g.prefillEnd()
	for _, other := range l.waiting {
		if other.leader == g && other.follows() {
			end = min(end, other.prefillEnd())
		}
	}
	return end - g.committed
}

// An allowance is what a pass can still give to prompts.
type allowance struct {
	rows    int
	seconds float64
}

func (l *Loop) prefillAllowance(answers int, oldest *Generation) allowance {
	rows := l.PrefillRows
	if answers > 0 {
		rows = (rows + 3) / 4
	}
	if l.caution.until != nil {
		rows = min(rows, l.caution.prefillRows)
	}
	// A long prompt must not hold up newcomers for want of a measurement, so a small chunk makes one.
	if l.Newcomers && l.pacer.least == 0 && oldest.committed == 0 && oldest.prefillEnd() > l.PrefillRows {
		rows = min(rows, fewestRows)
	}
	seconds := max(l.pacer.allowance(answers, l.Newcomers), (fewestRows+0.5)*l.pacer.rowCost(oldest.committed))
	return allowance{min(rows, l.maxRows()-answers), seconds}
}

// extend adds as many rows to a chunk as an allowance pays for.
func (l *Loop) extend(c *chunk, from *allowance) {
	rows, cost := min(from.rows, c.chunkEnd()-c.committed-c.rows), l.pacer.rowCost(c.committed)
	if float64(rows)*cost > from.seconds {
		rows = int(from.seconds / cost)
	}
	c.rows, from.rows, from.seconds = c.rows+rows, from.rows-rows, from.seconds-float64(rows)*cost
}

// layOut turns the members into a batch, which captures the layers that their drafter and their callers want.
func (p *pass) layOut(draftLayers []int) exec.Batch {
	b := &p.batch
	b.Reset()
	for i := range p.members {
		m := &p.members[i]
		m.addRows(b)
		if m.state.Session != nil {
			b.Layers = append(b.Layers, draftLayers...)
		}
		b.Layers = append(b.Layers, m.Layers...)
	}
	slices.Sort(b.Layers)
	b.Layers = slices.Compact(b.Layers)
	return *b
}

func (m *member) addRows(b *exec.Batch) {
	m.firstRow, m.firstLogits = len(b.Rows), len(b.Logits)
	if m.position < len(m.Tokens) {
		b.AddChain(m.state.Sequence, m.position, m.Tokens[m.position:][:m.certain])
	} else {
		b.AddChain(m.state.Sequence, m.position, []int32{0}) // The device supplies the token; see pipeline.
	}
	for row := range m.certain {
		if m.scoresPrompt(row) {
			b.Logits, b.Draws = append(b.Logits, m.firstRow+row), append(b.Draws, exec.Draw{})
		}
	}
	if !m.endsText || m.PromptOnly {
		return
	}
	anchor := len(b.Rows) - 1
	m.anchorLogits = len(b.Logits)
	for _, node := range m.tree.Nodes[:m.guesses] {
		parent := anchor + node.Parent - draft.Anchor
		b.Rows = append(b.Rows, target.Row{
			Sequence: m.state.Sequence, Token: node.Token, Position: b.Rows[parent].Position + 1, Parent: parent, Guess: true,
		})
	}
	for row, draw := anchor, m.draw(m.guesses); row < len(b.Rows); row++ {
		b.Logits, b.Draws = append(b.Logits, row), append(b.Draws, draw)
	}
}

// scoresPrompt reports whether a certain row's logits are needed for the log-probability of the prompt's next token.
func (m *member) scoresPrompt(row int) bool {
	position := m.position + row
	return m.WantPromptLogprobs && position >= m.reported && position+1 < len(m.Prompt)
}
