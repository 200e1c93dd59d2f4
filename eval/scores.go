package eval

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/sample"
)

// A score is what a drafter makes of one of the text's tokens, had its guesses before been right.
type score struct {
	// rank is the token's place in the drafter's list, from 1, and 0 if it cannot be guessed.
	rank int
	// chance is its probability at the answer's temperature.
	chance float64
	// rival is the drafter's likeliest other token.
	rival int32
}

// scores asks a drafter about one recorded text. Anchors must be asked for in order, or again.
type scores struct {
	follower
	prompt      int
	temperature float64
	// chances are the target's for each token of the answer.
	chances []float64
	rows    map[int][]score // by the anchor's position
	sampler sample.Sampler
}

// newScores returns nil if the drafter shows no distribution. Otherwise its session must be closed.
func newScores(drafter draft.Drafter, text *recorded, t *turn) (*scores, error) {
	session, err := drafter.NewSession()
	if err != nil {
		return nil, err
	}
	if _, ok := session.(draft.Scorer); !ok {
		session.Close()
		return nil, nil
	}
	return &scores{
		follower: follower{text: text, layers: drafter.Info().Layers, session: session},
		prompt:   len(t.request.Tokens), temperature: t.request.Sampling.Temperature, chances: t.chances, rows: map[int][]score{},
	}, nil
}

// hasScores reports whether a replay can have a drafter's whole distribution.
func hasScores(drafter draft.Drafter) bool {
	if drafter == nil || learns(drafter) {
		return false
	}
	session, err := drafter.NewSession()
	if err != nil {
		return false
	}
	defer session.Close()
	_, ok := session.(draft.Scorer)
	return ok
}

// at scores the tokens after an anchor, as far as the drafter's block and the text reach.
func (s *scores) at(ctx context.Context, anchor int) ([]score, error) {
	row, known := s.rows[anchor]
	if known {
		return row, nil
	}
	if err := s.catchUp(anchor); err != nil {
		return nil, err
	}
	text := s.text.tokens[anchor:]
	err := s.session.(draft.Scorer).Score(ctx, text, func(logits []float32) { row = append(row, s.score(logits, text[1+len(row)])) })
	s.rows[anchor] = row
	return row, err
}

func (s *scores) score(logits []float32, token int32) (found score) {
	logits = logits[:min(len(logits), s.text.info.Vocabulary)]
	own := float32(math.Inf(-1))
	best := own
	if int(token) < len(logits) && logits[token] > own {
		own, found.rank = logits[token], 1
		found.chance = s.sampler.Probability(logits, sample.Settings{Temperature: s.temperature}, token)
	}
	if token == 0 {
		found.rival = 1
	}
	for id, logit := range logits {
		if found.rank > 0 && (logit > own || logit == own && id < int(token)) {
			found.rank++
		}
		if logit > best && id != int(token) {
			best, found.rival = logit, int32(id)
		}
	}
	return found
}

// all scores every anchor of the answer.
func (s *scores) all(ctx context.Context) error {
	for anchor := s.prompt; anchor < len(s.text.tokens)-1; anchor++ {
		if _, err := s.at(ctx, anchor); err != nil {
			return err
		}
	}
	return nil
}

// ceilingWidths are the sizes of the lists among which a ceiling chooses.
var ceilingWidths = []int{1, 2, 4, 8, 16}

// ceilings counts, for each of ceilingWidths, the rounds that the answer takes if a guess is right whenever the
// target's token is among that many of the drafter's best. It needs all the scores.
func (s *scores) ceilings(block int) []int {
	rounds, last := make([]int, len(ceilingWidths)), len(s.text.tokens)-1
	for i, width := range ceilingWidths {
		for anchor := s.prompt; anchor < last; rounds[i]++ {
			row := s.rows[anchor]
			row = row[:min(len(row), block-1, last-anchor-1)] // The last token is always the target's own.
			accepted := slices.IndexFunc(row, func(c score) bool { return c.rank == 0 || c.rank > width })
			if accepted < 0 {
				accepted = len(row)
			}
			anchor += accepted + 1
		}
	}
	return rounds
}

// weighingBlock is how many tokens of an answer the target weighs in one pass.
const weighingBlock = 64

// weigh finds the target's entropy and chance at each token of an answer. It decodes the answer again with itself
// as the draft, which costs about as much as a prefill.
func weigh(ctx context.Context, model *specdec.Model, t *turn) error {
	decoder, err := newDecoder(model, &oracle{t.whole()})
	if err != nil {
		return err
	}
	defer decoder.Close()
	var sampler sample.Sampler
	request, s := t.request, t.request.Sampling
	request.Speculation = specdec.Speculation{Block: weighingBlock}
	settings := sample.Settings{Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP}
	request.Sampling.Processor = func(answer []int32, logits []float32) error {
		if i := len(answer); i < len(t.tokens) {
			t.chances = append(t.chances, sampler.Probability(logits, settings, t.tokens[i]))
			t.entropy = append(t.entropy, rounded(sample.Entropy(logits)))
		}
		return nil
	}
	result, err := decode(ctx, decoder, request, func(specdec.Chunk) error { return nil })
	if err == nil && !slices.Equal(result.Tokens, t.tokens) {
		err = fmt.Errorf("%w; the saved answer may be from another build or device", mismatch(plain, t.tokens, result.Tokens))
	}
	return err
}

// rounded keeps four decimals, since the rest would only fill files.
func rounded(x float64) float32 { return float32(math.Round(x*1e4) / 1e4) }

// An oracle drafts a text that it knows.
type oracle struct{ text []int32 }

func (*oracle) Info() draft.Info                   { return draft.Info{Name: "the saved answer", Block: weighingBlock} }
func (*oracle) NewSession() (draft.Session, error) { return idleSession{}, nil }

func (o *oracle) Propose(_ context.Context, requests []draft.Request) error {
	for _, request := range requests {
		for depth := range min(request.Depth, len(o.text)-request.Position-1) {
			request.Tree.Add(o.text[request.Position+1+depth], depth-1, 0)
		}
	}
	return nil
}
