package eval

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/journal"
)

// openRecord opens a record, or starts one with the wanted layers. A capture serves as a record that is only
// read, so that its index stays that of its own job and any number of runs can share it.
func (p *plan) openRecord(dir string, layers []int) (*folder, error) {
	wanted := p.manifest(layers, GeneratedAnswers, AllPositions)
	accept := func(saved *manifest) error {
		if found := saved.originChanges(&wanted); len(found) > 0 {
			return fmt.Errorf("the record in %s would not give the live counts: it differs in %s", dir, strings.Join(found, "; "))
		}
		if saved.Answers != GeneratedAnswers {
			return fmt.Errorf("the capture in %s has no generated answers, so it cannot be replayed", dir)
		}
		p.noteUnchecked(dir, saved.Model)
		return nil
	}
	f := &folder{dir: dir, places: map[string]journal.Place{}}
	if f.read(dir) != nil || f.Job == nil {
		return resumeFolder(dir, wanted, accept)
	}
	err := accept(&f.manifest)
	if err == nil {
		f.index, err = journal.Open(f.path(indexFile), f.list)
	}
	return f, err
}

// A recording streams the states of an answer that is being generated.
type recording struct {
	file   string
	writer *capture.Writer // nil if the record has no layers
	tokens []int32
	rows   int
}

func (f *folder) startRecording(d *dialogue, t *turn) (r *recording, err error) {
	if f.Job != nil {
		return nil, fmt.Errorf("the capture in %s has no answer to %v with these options; it has %s. "+
			"Give the options that made it, with --field if it read that field alone, or use another record", f.dir, t.turnName, f.Job.summary())
	}
	if f.beforeAdding != nil {
		if err := f.beforeAdding(); err != nil {
			return nil, err
		}
	}
	r = &recording{tokens: slices.Clone(t.request.Tokens)}
	if len(f.Layers) > 0 {
		r.file = fileName(d, t)
		r.writer, err = capture.Create(f.path(r.file), f.Layers, f.Hidden)
	}
	return r, err
}

func (r *recording) add(chunk specdec.Chunk) error {
	if r.writer == nil {
		return nil
	}
	for _, token := range chunk.Tokens {
		r.tokens = append(r.tokens, token.ID)
	}
	first := r.rows
	r.rows += chunk.Captures.Len()
	return r.writer.Write(r.tokens[first:r.rows], chunk.Captures)
}

func (f *folder) finishRecording(r *recording, e capture.Entry) error {
	if r.writer != nil {
		if err := r.writer.Close(); err != nil {
			return err
		}
	}
	e.File, e.Rows = r.file, r.rows
	return f.add(e)
}

// states returns the drafters' layers for every token of a turn that the target ran, which is all but the last.
// If the record lacks any, or has rounded them, one prefill makes them.
func (r *replayer) states(ctx context.Context, t *turn) (capture.States, error) {
	if len(r.layers) == 0 {
		return capture.States{}, nil
	}
	ran := t.whole()
	ran = ran[:len(ran)-1]
	if f := r.record; f != nil && f.has(t) && f.hasExactly(r.layers) {
		if states, err := f.readStates(t, ran); !errors.Is(err, fs.ErrNotExist) {
			return states, err
		}
	}
	values := make([]float32, 0, len(ran)*len(r.layers)*r.text.info.Hidden)
	err := prefill(ctx, r.model, ran, r.layers, func(_ int, chunk capture.States) error {
		values = chunk.AppendTo(values)
		return nil
	})
	if err != nil {
		return capture.States{}, err
	}
	return capture.New(r.layers, r.text.info.Hidden, values)
}

// hasExactly reports whether the files hold some layers for every token, as the model gave them.
func (m *manifest) hasExactly(layers []int) bool {
	lacks := func(layer int) bool { return !slices.Contains(m.Layers, layer) }
	return m.Positions == AllPositions && !m.BF16 && m.Layout == "" && !slices.ContainsFunc(layers, lacks)
}

func (f *folder) readStates(t *turn, ran []int32) (capture.States, error) {
	e, err := f.entry(t)
	if err != nil {
		return capture.States{}, err
	}
	tokens, states, err := capture.ReadFile(f.path(e.File))
	if err == nil && !slices.Equal(tokens[:min(len(tokens), len(ran))], ran) {
		err = fmt.Errorf("%s holds other tokens than its entry", f.path(e.File))
	}
	if err != nil {
		return capture.States{}, fmt.Errorf("%w; delete the file to have its states computed again", err)
	}
	return states, nil
}

// dropStates frees the disk that a dialogue took in a record that nobody keeps.
func (f *folder) dropStates(d *dialogue) {
	for i := range d.turns {
		_ = os.Remove(f.path(fileName(d, &d.turns[i]))) // The whole folder goes at the end.
	}
}
