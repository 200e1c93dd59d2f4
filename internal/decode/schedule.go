package decode

import (
	"math"
	"slices"

	"github.com/specdec/specdec/draft"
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
	decodes           bool // its one certain row is an anchor
	endsText          bool // its last certain row is the text's last token so far, and so gives the next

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
		tree: draft.Tree{Nodes: m.tree.Nodes[:0]}, path: m.path[:0],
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

// schedule gives a row to each Generation that is decoding, and a chunk of rows to the oldest prompts.
func (l *Loop) schedule(p *pass) {
	p.reset()
	for _, g := range l.running {
		if g.decoding() && p.rows < l.maxRows() {
			p.join(g, 1, true)
		}
	}
	room := l.PrefillRows
	if p.rows > 0 {
		room = (room + 3) / 4 // Running answers wait for the whole pass.
	}
	room = min(room, l.maxRows()-p.rows)
	for _, g := range l.running {
		if g.decoding() || room == 0 {
			continue
		}
		rows := min(room, g.prefillEnd()-g.committed)
		if checkpoint := l.checkpoint(g); checkpoint > g.committed {
			rows = min(rows, checkpoint-g.committed)
		}
		if g.WantPromptLogprobs {
			rows = min(rows, promptLogitRows)
		}
		p.join(g, rows, false)
		room -= rows
	}
}

// checkpoint is the length at which a prompt's state is kept for later texts, or 0 for never. A state that cannot
// rewind stops a token short, since the same prompt must run its last token again.
func (l *Loop) checkpoint(g *Generation) int {
	switch {
	case l.prefixes.Budget <= 0 || !g.state.Forkable():
		return 0
	case l.traits.Rewinds:
		return len(g.Prompt)
	}
	return len(g.Prompt) - 1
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
	for row, draw := anchor, m.draw(); row < len(b.Rows); row++ {
		b.Logits, b.Draws = append(b.Logits, row), append(b.Draws, draw)
	}
}

// scoresPrompt reports whether a certain row's logits are needed for the log-probability of the prompt's next token.
func (m *member) scoresPrompt(row int) bool {
	position := m.position + row
	return m.WantPromptLogprobs && position >= m.reported && position+1 < len(m.Prompt)
}
