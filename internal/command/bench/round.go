package bench

import (
	"math/rand/v2"
	"time"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

// warmRounds let a GPU make its graphs.
const warmRounds = 10

// A round is a sequence and its drafter's session, which go through whole rounds together.
type round struct {
	*runner
	session draft.Session
	tree    draft.Tree
	random  *rand.Rand
}

// roundRows is how many rows a round verifies.
func (b *bench) roundRows() int {
	if b.Tree > 0 {
		return b.Tree
	}
	return b.Drafter.Info().Block
}

// roundTimer times a draft, the pass that verifies it, and the commits of both models.
func (b *bench) roundTimer() (timer, error) {
	sequence, err := b.history.(target.Forker).Fork(b.Context)
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, sequence.Close)
	r := &round{runner: &runner{b, sequence, b.Context}, random: rand.New(rand.NewPCG(1, 1))}
	if r.session, err = b.newSession(); err != nil {
		return nil, err
	}
	_, static := b.device.(backend.Static)
	for i := 0; i < warmRounds && static && err == nil; i++ {
		err = r.run()
	}
	return func() (time.Duration, error) { return b.timed(r.run) }, err
}

func (r *round) run() error {
	info, rows := r.Drafter.Info(), r.roundRows()
	r.tree.Nodes = r.tree.Nodes[:0]
	if err := r.Drafter.Propose(r.ctx, []draft.Request{r.request(r.session, r.sequence, r.length, &r.tree)}); err != nil {
		return err
	}
	// The guesses are set aside, since random weights make flat trees. A chain leads, and the other nodes hang anywhere.
	pass, depth := target.Pass{Layers: info.Layers}, min(rows, info.Block)-1
	for i := range rows {
		row := target.Row{Sequence: r.sequence, Token: r.token(r.length + i), Position: r.length, Parent: i - 1, Guess: i > 0}
		if i > depth {
			row.Parent = r.random.IntN(i)
		}
		if i > 0 {
			row.Position = pass.Rows[row.Parent].Position + 1
		}
		pass.Rows, pass.Logits = append(pass.Rows, row), append(pass.Logits, i)
	}
	result, err := r.executor.Start(r.ctx, exec.Batch{Pass: pass, Draws: make([]exec.Draw, rows)})
	if err == nil {
		err = result.Wait()
	}
	if err != nil {
		return err
	}
	var path []int
	var tokens []int32
	for i := range min(roundTokens, max(depth, 1)) {
		path, tokens = append(path, i), append(tokens, pass.Rows[i].Token)
	}
	r.length += len(path)
	if err := r.sequence.Commit(path); err != nil {
		return err
	}
	states, err := result.Captures().Select(path, info.Layers)
	if err != nil {
		return err
	}
	return r.session.Commit(tokens, states)
}
