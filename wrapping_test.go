package specdec_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/models/qwen3"
	"github.com/specdec/specdec/target"
)

const blockDrafter = "draft/dflash/testdata/zlab"

func onEachDevice(t *testing.T, test func(t *testing.T, model *specdec.Model)) {
	for name, device := range map[string]*target.Device{"cpu": nil, "gpu": gputest.New(t).Device()} {
		t.Run(name, func(t *testing.T) { test(t, openFixture(t, "qwen3", specdec.Options{Device: device})) })
	}
}

// sevens embeds a built-in model, and so has all of its methods, the unexported ones too.
type sevens struct {
	*qwen3.Model
	embeds, heads int
}

func (s *sevens) Forward(ctx context.Context, pass target.Pass) (target.Output, error) {
	out, err := s.Model.Forward(ctx, pass)
	for logits := range slices.Chunk(out.Logits, s.Info().Vocabulary) {
		logits[7] = 1e9
	}
	return out, err
}

func (s *sevens) Embed(dst []float32, tokens []int32) error {
	s.embeds++
	return s.Model.Embed(dst, tokens)
}

func (s *sevens) Logits(dst, hidden []float32) error {
	s.heads++
	return s.Model.Logits(dst, hidden)
}

func TestAWrappedTargetIsHonoured(t *testing.T) {
	onEachDevice(t, func(t *testing.T, model *specdec.Model) {
		wrapper := &sevens{Model: model.Target.(*qwen3.Model)}
		model.Target = wrapper
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: blockDrafter})
		require.NoError(t, err)
		for _, block := range []int{1, 4} {
			request := specdec.Request{Tokens: []int32{1, 2}, MaxTokens: 9, Speculation: specdec.Speculation{Block: block}}
			require.Equal(t, slices.Repeat([]int32{7}, 9), complete(t, newEngine(t, model, drafter, cold), request).Tokens)
		}
		require.Positive(t, wrapper.embeds)
		require.Positive(t, wrapper.heads)
	})
}

// A watcher wraps a drafter and its sessions, and keeps the captures that pass through.
type watcher struct {
	draft.Drafter
	captures []float32
}

type watchedSession struct {
	draft.Session
	watcher *watcher
}

func (w *watcher) NewSession() (draft.Session, error) {
	session, err := w.Drafter.NewSession()
	return watchedSession{session, w}, err
}

func (w *watcher) Propose(ctx context.Context, requests []draft.Request) error {
	requests = slices.Clone(requests)
	for i := range requests {
		requests[i].Session = requests[i].Session.(watchedSession).Session
	}
	return w.Drafter.Propose(ctx, requests)
}

func (s watchedSession) Commit(tokens []int32, states capture.States) error {
	s.watcher.captures = states.AppendTo(s.watcher.captures)
	return s.Session.Commit(tokens, states)
}

func TestAWrappedDrafterSeesItsCaptures(t *testing.T) {
	onEachDevice(t, func(t *testing.T, model *specdec.Model) {
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: blockDrafter, Lookup: true})
		require.NoError(t, err)
		w := &watcher{Drafter: drafter}
		request := specdec.Request{Tokens: []int32{1, 2}, MaxTokens: 20, IgnoreEnd: true, Speculation: specdec.Speculation{Tree: 6}}
		got := complete(t, newEngine(t, model, w, cold), request)
		text := slices.Concat(got.PromptTokens, got.Tokens)
		_, want, err := model.CallCapturing(text[:len(text)-1], nil, drafter.Info().Layers)
		require.NoError(t, err)
		require.Equal(t, want.AppendTo(nil), w.captures)
	})
}

func TestCapturesLeaveAGPUOnlyWhenTheyAreRead(t *testing.T) {
	card := gputest.New(t)
	model := openFixture(t, "qwen3", specdec.Options{Device: card.Device(), Quant: models.F32})
	drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: blockDrafter, Lookup: true})
	require.NoError(t, err)
	request := specdec.Request{Tokens: []int32{1, 2}, MaxTokens: 20, Speculation: specdec.Speculation{Tree: 6}}
	card.ReadErr = errors.New("the bus failed")
	require.Positive(t, complete(t, newEngine(t, model, drafter, cold), request).Stats.Drafted)

	_, err = newEngine(t, model, &watcher{Drafter: drafter}, cold).Complete(t.Context(), request)
	require.ErrorIs(t, err, card.ReadErr)
}
