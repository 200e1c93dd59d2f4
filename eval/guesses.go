package eval

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/journal"
)

// Guesses is a drafter that ran elsewhere. Only a replay can use it.
//
// Its file has a JSON object a line, for each answer. "token_ids" is the prompt and the answer, as in a capture's
// index. Item i of "guesses" is what the drafter proposed after token i of the answer: a list of ids for a chain,
// or {"tokens": [...], "parents": [...]} for a tree, as in draft.Node.
type Guesses struct {
	info   draft.Info
	log    *journal.Log[guessLine]
	places map[string]journal.Place // by the hash of a text
	// branches is whether it has a tree that is no chain, and rows is the size of its largest draft.
	branches bool
	rows     int
	// highest is its greatest token.
	highest     int32
	highestLine int
}

type guessLine struct {
	Version int         `json:"version"` // 1 if absent
	Tokens  []int32     `json:"token_ids"`
	Guesses []guessTree `json:"guesses"`
}

// OpenGuesses checks a file of guesses, and keeps it open until Close.
func OpenGuesses(path string) (*Guesses, error) {
	g := &Guesses{info: draft.Info{Name: "file:" + path, Block: 1}, places: map[string]journal.Place{}}
	var err error
	if g.log, err = journal.Open(path, g.list); err != nil {
		return nil, err
	}
	if len(g.places) == 0 {
		return nil, errors.Join(fmt.Errorf("%s holds no whole line of guesses", path), g.Close())
	}
	return g, nil
}

func (g *Guesses) list(line journal.Line[guessLine]) error {
	l := line.Value
	if err := journal.CheckVersion("it", max(l.Version, 1), formatVersion); err != nil {
		return err
	}
	if len(l.Tokens) == 0 || l.Guesses == nil {
		return errors.New(`it needs "token_ids", the prompt and the answer, and "guesses", a list for each token of the answer`)
	}
	for _, tree := range l.Guesses {
		g.info.Block = max(g.info.Block, tree.depth()+1)
		if tree.depth() < len(tree.Tokens) {
			g.branches = true
		}
		g.rows = max(g.rows, len(tree.Tokens)+1)
		for _, token := range tree.Tokens {
			if token < 0 {
				return fmt.Errorf("it guesses token %d; end a list where its guesses end, with no padding", token)
			}
			if token > g.highest {
				g.highest, g.highestLine = token, line.Number
			}
		}
	}
	g.places[hashOf(l.Tokens)], g.info.Digest = line.Place, hashOf(g.info.Digest, l.Tokens, l.Guesses)
	return nil
}

func (g *Guesses) check(replay bool, vocabulary int) error {
	switch {
	case !replay:
		return invalid("%s holds guesses for recorded text, so it needs a replay", g.info.Name)
	case int(g.highest) >= vocabulary:
		return fmt.Errorf("%s: line %d guesses token %d, outside the model's vocabulary of %d", g.info.Name, g.highestLine, g.highest, vocabulary)
	}
	return nil
}

// Info gives the block of the file's longest chain.
func (g *Guesses) Info() draft.Info { return g.info }

var errOnlyReplayed = errors.New("a file of guesses can only be replayed")

// NewSession fails, since the guesses belong to recorded texts.
func (g *Guesses) NewSession() (draft.Session, error) { return nil, errOnlyReplayed }

// Propose fails likewise.
func (g *Guesses) Propose(context.Context, []draft.Request) error { return errOnlyReplayed }

// Close closes the file.
func (g *Guesses) Close() error { return g.log.Close() }

// forText finds guesses by the whole text, so that those made for another can never be scored.
func (g *Guesses) forText(tokens []int32, prompt int) (draft.Drafter, error) {
	place, ok := g.places[hashOf(tokens)]
	if !ok {
		return nil, fmt.Errorf("%s has no line with this text's token_ids; "+
			"make the guesses from a capture with the same model, suites, token limit and sampling", g.info.Name)
	}
	line, err := g.log.At(place)
	if err != nil {
		return nil, err
	}
	// Nothing follows the last token, so its item may be left out.
	if answer := len(tokens) - prompt; len(line.Guesses) != answer && len(line.Guesses) != answer-1 {
		return nil, fmt.Errorf("%s has %s of guesses for it, and needs one for each of the answer's %d tokens",
			g.info.Name, count(len(line.Guesses), "list"), answer)
	}
	return &textGuesses{g.info, line.Guesses, prompt}, nil
}

// textGuesses drafts for one text.
type textGuesses struct {
	info   draft.Info
	trees  []guessTree
	prompt int
}

func (t *textGuesses) Info() draft.Info                   { return t.info }
func (t *textGuesses) NewSession() (draft.Session, error) { return idleSession{}, nil }

func (t *textGuesses) Propose(_ context.Context, requests []draft.Request) error {
	for _, request := range requests {
		if i := request.Position - t.prompt; i < len(t.trees) {
			for n, token := range t.trees[i].Tokens {
				request.Tree.Add(token, t.trees[i].Parents[n], 0)
			}
		}
	}
	return nil
}

type guessTree struct {
	Tokens  []int32 `json:"tokens"`
	Parents []int   `json:"parents"`
}

// UnmarshalJSON takes a list of ids as a chain.
func (t *guessTree) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, &t.Tokens) == nil {
		t.Parents = span(draft.Anchor, len(t.Tokens)-1)
		return nil
	}
	type fields guessTree
	if json.Unmarshal(text, (*fields)(t)) != nil || t.Tokens == nil || len(t.Tokens) != len(t.Parents) {
		return fmt.Errorf(`guesses must be a list of token ids, or "tokens" with as many "parents", and are %.40s`, text)
	}
	return checkParents(t.Parents)
}

func checkParents(parents []int) error {
	for i, parent := range parents {
		if parent < draft.Anchor || parent >= i {
			return fmt.Errorf("guess %d has parent %d, which is neither -1 nor an earlier guess", i, parent)
		}
	}
	return nil
}

func (t *guessTree) depth() int {
	depths, deepest := make([]int, len(t.Parents)+1), 0 // the anchor's comes first
	for i, parent := range t.Parents {
		depths[i+1] = depths[parent+1] + 1
		deepest = max(deepest, depths[i+1])
	}
	return deepest
}
