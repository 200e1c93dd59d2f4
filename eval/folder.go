package eval

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/journal"
)

const (
	manifestFile = "capture.json"
	indexFile    = "index.jsonl"
)

// A manifest is capture.json: what made the states in a folder.
type manifest struct {
	Version   int       `json:"version"`
	Model     modelInfo `json:"model"`
	Device    string    `json:"device"`
	Layers    []int     `json:"layers"`
	Hidden    int       `json:"hidden_size"`
	Answers   Answers   `json:"answers"`
	Positions Positions `json:"positions"`
	contents
	// Job is nil for a record, which gathers the answers of any number of jobs.
	Job *capturedJob `json:"job,omitempty"`
}

// contents says what a capture's files have besides F32 states in our layout.
type contents struct {
	BF16     bool   `json:"bf16,omitempty"`
	Final    bool   `json:"final_state,omitempty"`
	LossMask bool   `json:"loss_mask,omitempty"`
	Layout   Layout `json:"layout,omitempty"`
}

func (m *manifest) read(dir string) error {
	err := journal.ReadJSON(filepath.Join(dir, manifestFile), captureVersion, m)
	if err == nil && m.Job != nil {
		m.Job.upgrade(m.Job.Suites)
	}
	return err
}

type capturedJob struct {
	decoding
	Suites []suiteInfo `json:"suites"`
	Shard  Shard       `json:"shard,omitzero"`
}

func (j *capturedJob) summary() string {
	parts := make([]string, len(j.Suites))
	for i, s := range j.Suites {
		parts[i] = fmt.Sprintf("%s of %s (%s, up to %d tokens)", count(s.Prompts, "prompt"), printable(s.Name), s.Sampling, s.MaxTokens)
	}
	return fmt.Sprintf("%s, with seed %d, in %s mode, for shard %v", strings.Join(parts, " and "), j.Seed, j.Template.Mode, j.Shard)
}

func (p *plan) manifest(layers []int, answers Answers, positions Positions) manifest {
	return manifest{formatVersion, p.setup.Model, p.setup.Device, append([]int{}, layers...), p.model.Target.Info().Hidden, answers, positions, contents{}, nil}
}

// originChanges names what would give other states for the same text.
func (m *manifest) originChanges(other *manifest) changes {
	var found changes
	found.model(m.Model, other.Model)
	found.add("the device", m.Device, other.Device)
	return found
}

// A folder is a capture or a record: a manifest, an index, and a file of states for each entry.
type folder struct {
	manifest
	dir    string
	index  *journal.Log[capture.Entry]
	places map[string]journal.Place // by key
	lines  int
	lock   io.Closer // nil if it is only read
	// beforeAdding, if set, is called before an answer is recorded.
	beforeAdding func() error
}

// resumeFolder opens a folder for writing. It keeps the manifest of one that has entries, if accept does.
func resumeFolder(dir string, wanted manifest, accept func(saved *manifest) error) (_ *folder, err error) {
	f := &folder{dir: dir, places: map[string]journal.Place{}}
	if f.lock, err = journal.Lock(dir); err != nil {
		return nil, err
	}
	if hasContent(f.path(indexFile)) {
		if err = f.read(dir); err == nil {
			err = accept(&f.manifest)
		}
		if err == nil && f.Model.Checksum == "" && wanted.Model.Checksum != "" {
			f.Model.Checksum = wanted.Model.Checksum // Any later change is noticed.
			err = journal.WriteJSON(f.path(manifestFile), f.manifest)
		}
	} else {
		f.manifest, err = wanted, journal.WriteJSON(f.path(manifestFile), wanted)
	}
	if err == nil {
		f.index, err = journal.Resume(f.path(indexFile), f.list)
	}
	if err != nil {
		return nil, errors.Join(err, f.lock.Close())
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) list(line journal.Line[capture.Entry]) error {
	e := line.Value
	if e.PromptLength < 0 || e.PromptLength > len(e.Tokens) || e.File != "" && !filepath.IsLocal(e.File) {
		return errors.New("the entry is damaged; delete the line to make it again")
	}
	f.places[e.Key], f.lines = line.Place, f.lines+1
	return journal.CheckVersion("the entry", e.Version, formatVersion)
}

func (f *folder) has(t *turn) bool {
	_, ok := f.places[t.key]
	return ok
}

func (f *folder) entry(t *turn) (capture.Entry, error) { return f.index.At(f.places[t.key]) }

// recall answers a turn from its entry.
func (f *folder) recall(t *turn) error {
	e, err := f.entry(t)
	if err != nil {
		return err
	}
	if !slices.Equal(e.Tokens[:e.PromptLength], t.request.Tokens) || e.PromptLength == len(e.Tokens) {
		return fmt.Errorf("%s: the entry of %v is damaged; delete its line to make it again", f.path(indexFile), t.turnName)
	}
	t.tokens, t.text, t.finish = e.Tokens[e.PromptLength:], e.Text, e.FinishReason
	return nil
}

func (f *folder) add(e capture.Entry) error {
	place, err := f.index.Append(e)
	if err == nil {
		f.places[e.Key], f.lines = place, f.lines+1
	}
	return err
}

// reorder rewrites the index, unless it has just these entries in this order. Nothing may be added afterwards.
func (f *folder) reorder(keys []string) error {
	if slices.IsSortedFunc(keys, func(a, b string) int { return cmp.Compare(f.places[a].Offset, f.places[b].Offset) }) && len(keys) == f.lines {
		return nil
	}
	return journal.WriteFile(f.path(indexFile), func(w io.Writer) error {
		for _, key := range keys {
			e, err := f.index.At(f.places[key])
			if err == nil {
				err = journal.NewEncoder(w).Encode(e)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// fileName sorts in suite order, and its key keeps the files of different jobs apart.
func fileName(d *dialogue, t *turn) string {
	return fmt.Sprintf("%06d-%02d-%.12s.safetensors", d.index+1, t.Turn, t.key)
}

func (f *folder) close() error {
	err := f.index.Close()
	if f.lock != nil {
		err = errors.Join(err, f.lock.Close())
	}
	return err
}
