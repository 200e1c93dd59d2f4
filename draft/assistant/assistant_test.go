package assistant_test

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/assistant"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

const folder = "testdata/assistant"

// A spy is the CPU. It records the logits of each level, and makes the tokens of forced the best ones, in turn.
type spy struct {
	backend.Backend
	logits []float32
	forced []int32
}

func (s *spy) TopK(op backend.TopK) {
	if len(s.forced) > 0 {
		logits, _ := s.Read(op.Logits)
		s.logits = append(s.logits, logits...)
		s.Write(op.Logits.Columns(int(s.forced[0]), 1), []float32{1e6})
		s.forced = s.forced[1:]
	}
	s.Backend.TopK(op)
}

// A rig has what transformers drafted, as tools/reference/gemma_drafters.py writes it.
type rig struct {
	*testing.T
	Target string
	Tokens []int32
	Blocks []struct {
		Anchor int
		Logits []byte
	}

	spy     *spy
	options models.Options
	model   family.Model
}

func newRig(t *testing.T) *rig {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	r := &rig{T: t, spy: &spy{Backend: backend.Of(device)}}
	r.options = models.Options{Device: opaque.New[target.Device](backend.NewHandle(r.spy)), Quant: models.F32}
	stored, err := os.ReadFile("testdata/expected.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(stored, r))
	r.model = r.loadModel(r.Target)
	return r
}

func (r *rig) open(path string) *models.Source {
	source, err := models.Open(path, r.options)
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, source.Close()) })
	return source
}

func (r *rig) loadModel(name string) family.Model {
	model, err := family.Load(r.open(fixture.Dir(name)))
	require.NoError(r, err)
	return model
}

func (r *rig) drafter(path string) *assistant.Drafter {
	d, err := assistant.New(r.open(path), r.model, assistant.Options{})
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, d.Close()) })
	return d
}

// request runs the text up to an anchor. Its last token runs alone, so that a window has let go of all that it may.
func (r *rig) request(d draft.Drafter, anchor int) draft.Request {
	sequence, err := r.model.NewSequence()
	require.NoError(r, err)
	session, err := d.NewSession()
	require.NoError(r, err)
	r.Cleanup(sequence.Close)
	r.Cleanup(session.Close)
	position := 0
	for tokens := range slices.Chunk(r.Tokens[:anchor], max(anchor-1, 1)) {
		pass, path := target.Pass{Layers: d.Info().Layers}, []int(nil)
		for i, token := range tokens {
			pass.Rows, path = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: position + i, Parent: i - 1}), append(path, i)
		}
		out, err := r.model.Forward(r.Context(), pass)
		require.NoError(r, err)
		require.NoError(r, sequence.Commit(path))
		require.NoError(r, session.Commit(tokens, out.Captures))
		position += len(tokens)
	}
	return draft.Request{Session: session, Sequence: sequence, Anchor: r.Tokens[anchor], Position: anchor, Guesses: 4, Depth: 4, Tree: &draft.Tree{}}
}

func TestLogitsAgreeWithTransformers(t *testing.T) {
	r := newRig(t)
	for _, path := range []string{folder, folder + ".gguf"} {
		d := r.drafter(path)
		for _, block := range r.Blocks {
			request := r.request(d, block.Anchor)
			r.spy.logits, r.spy.forced = nil, r.Tokens[block.Anchor+1:][:request.Depth]
			require.Len(t, contract.Propose(t, d, request), request.Depth)
			want := make([]float32, len(block.Logits)/4)
			_, err := binary.Decode(block.Logits, binary.LittleEndian, want)
			require.NoError(t, err)
			assert.Less(t, fixture.RelativeError(r.spy.logits, want), 1e-4, "%s after %d tokens", path, block.Anchor)
		}
	}
}

func TestRequestsOfOneDraftGetWhatTheyWouldAlone(t *testing.T) {
	r := newRig(t)
	d := r.drafter(folder)
	requests := []draft.Request{r.request(d, 70), r.request(d, 3), r.request(d, 128)}
	requests[0].Branch, requests[0].Guesses, requests[1].Depth = true, 20, 2
	requests[2].Branch, requests[2].Guesses, requests[2].Noise = true, 9, draft.Noise{Temperature: 0.8, Seed: 5}
	require.NoError(t, d.Propose(t.Context(), requests))
	for _, request := range requests {
		together := request.Tree.Nodes
		request.Tree = &draft.Tree{}
		assert.Equal(t, contract.Propose(t, d, request), together)
	}
	assert.Len(t, requests[0].Tree.Nodes, 20)
}

func TestWhatDoesNotFitIsRefused(t *testing.T) {
	r := newRig(t)
	for cause, model := range map[string]target.Target{
		"no Gemma 4":          r.loadModel("gptoss"),
		"cannot read":         r.loadModel("gemma4-unified"),
		"that is not wrapped": struct{ target.Target }{r.model},
	} {
		_, err := assistant.New(r.open(folder), model, assistant.Options{})
		assert.ErrorContains(t, err, cause)
	}
	_, err := family.Load(r.open(folder))
	assert.ErrorContains(t, err, "this is a drafter")

	d := r.drafter(folder)
	request := r.request(d, 5)
	request.Sequence = nil
	assert.ErrorContains(t, d.Propose(t.Context(), []draft.Request{request}), "must have the target's Sequence")
}

func TestTheAnswerIsPlainDecodingsAlsoAfterAReusedPrefix(t *testing.T) {
	r := newRig(t)
	answers := map[string][][]int32{}
	for _, name := range []string{specdec.DraftNone, folder} {
		engine, err := specdec.Open(t.Context(), fixture.Dir(r.Target), specdec.Options{Draft: name, Threads: 1})
		require.NoError(t, err)
		defer engine.Close()
		for i, request := range []specdec.Request{{Tokens: r.Tokens[:100], Speculation: specdec.Speculation{Tree: 12}}, {Tokens: r.Tokens[:100], Speculation: specdec.Speculation{Block: 4}}} {
			request.MaxTokens, request.IgnoreEnd = 40, true
			result, err := engine.Complete(t.Context(), request)
			require.NoError(t, err)
			answers[name] = append(answers[name], result.Tokens)
			assert.Equal(t, name == folder, result.Stats.Drafted > 0)
			assert.Equal(t, i == 1, result.Stats.ReusedTokens > 0)
		}
	}
	assert.Equal(t, answers[specdec.DraftNone], answers[folder])
}
