package stepwise_test

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/stepwise"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

const hidden = 64

type object = map[string]any

// A spy is the CPU, with a record of what it is asked. Like a GPU, it picks a tree's levels without being read.
type spy struct {
	backend.Backend
	reads, products, rows int
	allocsLeft            int // negative for no limit
}

func (s *spy) Branch(op backend.Branch) { _ = new(backend.BranchRunner).Run(s.Backend, op) }

func (s *spy) Read(t backend.Tensor) ([]float32, error) {
	s.reads++
	return s.Backend.Read(t)
}

func (s *spy) ReadInts(t backend.Tensor) ([]int32, error) {
	s.reads++
	return s.Backend.ReadInts(t)
}

func (s *spy) Linear(op backend.Linear) {
	s.products, s.rows = s.products+1, s.rows+op.In.Rows
	s.Backend.Linear(op)
}

func (s *spy) Alloc(bytes int) (backend.Buffer, error) {
	if s.allocsLeft == 0 {
		return nil, backend.ErrOutOfMemory
	}
	s.allocsLeft--
	return s.Backend.Alloc(bytes)
}

// A reference is what a project's own code computed; tools/reference/stepwise.py writes it.
type reference struct {
	Target             string
	Tokens, Vocabulary []int32
	Blocks             []struct {
		Anchor int
		Logits []byte
		Tree   [][]int32
	}
}

// A rig is a drafter's reference with the small target that it was made for.
type rig struct {
	testing.TB
	reference
	name    string
	spy     *spy
	options models.Options
	model   family.Model
}

func newRig(tb testing.TB, name string, quant models.Quant) *rig {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, device.Close()) })
	r := &rig{TB: tb, name: name, spy: &spy{Backend: backend.Of(device), allocsLeft: -1}}
	r.options = models.Options{Device: opaque.New[target.Device](backend.NewHandle(r.spy)), Quant: quant}
	stored, err := os.ReadFile(filepath.Join("testdata", name, "expected.json"))
	require.NoError(tb, err)
	require.NoError(tb, json.Unmarshal(stored, &r.reference))
	source, err := models.Open(fixture.Dir(r.Target), r.options)
	require.NoError(tb, err)
	defer source.Close()
	r.model, err = family.Load(source)
	require.NoError(tb, err)
	return r
}

func dialects(tb testing.TB) (names []string) {
	entries, err := os.ReadDir("testdata")
	require.NoError(tb, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (r *rig) dir() string { return filepath.Join("testdata", r.name) }

func (r *rig) load(path string, t target.Target, options stepwise.Options) (*stepwise.Drafter, error) {
	source, err := models.Open(path, r.options)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return r.loadFrom(source, t, options)
}

func (r *rig) loadFrom(source *models.Source, t target.Target, options stepwise.Options) (d *stepwise.Drafter, err error) {
	if strings.HasPrefix(r.name, "mtp") {
		d, err = stepwise.NewMTP(source, t, options)
	} else {
		d, err = stepwise.NewEagle3(r.Context(), source, t, options)
	}
	if err == nil {
		r.Cleanup(func() { require.NoError(r, d.Close()) })
	}
	return d, err
}

func (r *rig) drafter() *stepwise.Drafter {
	d, err := r.load(r.dir(), r.model, stepwise.Options{})
	require.NoError(r, err)
	return d
}

// edited returns a copy of the drafter's folder with another config.
func (r *rig) edited(edit func(config object)) string {
	dir, config := r.TempDir(), object{}
	require.NoError(r, os.CopyFS(dir, os.DirFS(r.dir())))
	stored, err := os.ReadFile(filepath.Join(dir, "config.json"))
	require.NoError(r, err)
	require.NoError(r, json.Unmarshal(stored, &config))
	edit(config)
	stored, err = json.Marshal(config)
	require.NoError(r, err)
	require.NoError(r, os.WriteFile(filepath.Join(dir, "config.json"), stored, 0o600))
	return dir
}

// text has our own target's captures, so that a comparison also checks which layers are read.
func (r *rig) text(d draft.Drafter) contract.Text {
	_, states, err := r.model.(target.Capturer).CallCapturing(r.Tokens, nil, d.Info().Layers)
	require.NoError(r, err)
	return contract.Text{Tokens: r.Tokens, States: states}
}

// worstError compares the logits at four depths after each of the reference's anchors.
func (r *rig) worstError(d draft.Drafter) (worst float64) {
	text := r.text(d)
	session, committed := text.Session(r, d, 0), 0
	for _, block := range r.Blocks {
		text.Commit(r, session, committed, block.Anchor)
		committed = block.Anchor
		var got []float32
		require.NoError(r, session.(draft.Scorer).Score(r.Context(), r.Tokens[block.Anchor:][:5], func(scores []float32) {
			for _, score := range scores { // A reduced vocabulary is in the order of the whole.
				if !math.IsInf(float64(score), -1) {
					got = append(got, score)
				}
			}
			for _, token := range r.Vocabulary {
				require.False(r, math.IsInf(float64(scores[token]), -1))
			}
		}))
		want := make([]float32, len(block.Logits)/4)
		_, err := binary.Decode(block.Logits, binary.LittleEndian, want)
		require.NoError(r, err)
		worst = max(worst, fixture.RelativeError(got, want))
	}
	return worst
}

// outside hides that a model is built in, and may claim to be another.
type outside struct {
	family.Model
	change func(*target.Info)
}

func (o outside) Info() target.Info {
	info := o.Model.Info()
	if o.change != nil {
		o.change(&info)
	}
	return info
}

// paths lists the tokens on the way to each node.
func paths(nodes []draft.Node) (all [][]int32) {
	for _, node := range nodes {
		var path []int32
		if node.Parent != draft.Anchor {
			path = append(path, all[node.Parent]...)
		}
		all = append(all, append(path, node.Token))
	}
	return all
}
