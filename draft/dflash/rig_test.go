package dflash_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/models/qwen3"
	"github.com/specdec/specdec/target"
)

const hidden, vocabulary = 64, 300

// A spy is the CPU, with a record of what it is asked.
type spy struct {
	backend.Backend
	recording  bool
	logits     []float32 // that reached TopK
	rows       int       // multiplied by a matrix
	allocsLeft int       // negative for no limit
}

func (s *spy) TopK(op backend.TopK) {
	for row := 0; s.recording && row < op.Logits.Rows; row++ {
		values, _ := s.Read(op.Logits.Slice(row, 1))
		s.logits = append(s.logits, values...)
	}
	s.Backend.TopK(op)
}

func (s *spy) Linear(op backend.Linear) {
	s.rows += op.In.Rows
	s.Backend.Linear(op)
}

func (s *spy) Alloc(bytes int) (backend.Buffer, error) {
	if s.allocsLeft == 0 {
		return nil, errOutOfMemory
	}
	s.allocsLeft--
	return s.Backend.Alloc(bytes)
}

// A rig is the small Qwen3 that the drafters in testdata were made for.
type rig struct {
	testing.TB
	spy     *spy
	options models.Options
	model   *qwen3.Model
}

func newRig(tb testing.TB, quant models.Quant) *rig {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, device.Close()) })
	r := &rig{TB: tb, spy: &spy{Backend: backend.Of(device), allocsLeft: -1}}
	r.options.Quant = quant
	r.on(r.spy)
	return r
}

// on loads the model on a device.
func (r *rig) on(device backend.Backend) {
	r.options.Device = opaque.New[target.Device](backend.NewHandle(device))
	source, err := models.Open(fixture.Dir("qwen3"), r.options)
	require.NoError(r, err)
	defer source.Close()
	r.model, err = qwen3.New(source)
	require.NoError(r, err)
}

func (r *rig) load(path string, t target.Target, options dflash.Options) (*dflash.Drafter, error) {
	source, err := models.Open(path, r.options)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	d, err := dflash.New(source, t, options)
	if err == nil {
		r.Cleanup(func() { require.NoError(r, d.Close()) })
	}
	return d, err
}

func (r *rig) drafter(name string, options dflash.Options) *dflash.Drafter {
	d, err := r.load(filepath.Join("testdata", name), r.model, options)
	require.NoError(r, err)
	return d
}

func (r *rig) randomText(d *dflash.Drafter, length int) contract.Text {
	return contract.RandomText(r, 0, length, d.Info().Layers, hidden)
}

// outside hides that a model is built in, and may claim to be another.
type outside struct {
	target.Target
	target.Head
	change func(*target.Info)
}

func (o outside) Info() target.Info {
	info := o.Target.Info()
	if o.change != nil {
		o.change(&info)
	}
	return info
}

// A reference is what a dialect's own implementation drafted; tools/reference/drafters.py writes it.
type reference struct {
	Options dflash.Options
	Tokens  []int32
	Blocks  []struct {
		Anchor  int
		Guesses []int32
		Chances []float32
		Logits  []byte
	}
}

func readReference(tb testing.TB, name string) (want reference) {
	stored, err := os.ReadFile(filepath.Join("testdata", name, "expected.json"))
	require.NoError(tb, err)
	require.NoError(tb, json.Unmarshal(stored, &want))
	return want
}

func dialects(tb testing.TB) (names []string) {
	paths, err := filepath.Glob("testdata/*/expected.json")
	require.NoError(tb, err)
	require.NotEmpty(tb, paths)
	for _, path := range paths {
		names = append(names, filepath.Base(filepath.Dir(path)))
	}
	return names
}

var errOutOfMemory = errors.New("out of memory")
