package ngram

import (
	"context"
	"fmt"
	"io"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
)

// Beside returns d with lookup beside it: where a request welcomes a tree, a match joins d's guesses as one
// more branch. Chains stay d's own. The result is an io.Closer, which closes d if d is one, and its sessions
// fork if d's do.
func Beside(d draft.Drafter) draft.Drafter {
	return &beside{main: d, lookup: New(Options{MinMatch: 3, Block: d.Info().Block})}
}

type beside struct {
	main   draft.Drafter
	lookup *Drafter

	requests []draft.Request
	found    draft.Tree
	merger   merger
}

func (b *beside) Info() draft.Info {
	info := b.main.Info()
	info.Name += "+ngram"
	return info
}

func (b *beside) NewSession() (draft.Session, error) {
	main, err := b.main.NewSession()
	if err != nil {
		return nil, err
	}
	return &pair{main, &session{}}, nil
}

// delegate has one of the two drafters propose, with its half of each session.
func (b *beside) delegate(ctx context.Context, requests []draft.Request, to draft.Drafter, half func(*pair) draft.Session) error {
	b.requests = append(b.requests[:0], requests...)
	defer clear(b.requests)
	for i, r := range requests {
		p, ok := r.Session.(*pair)
		if !ok {
			return fmt.Errorf("ngram: %w", check.ErrForeign)
		}
		if err := check.Request(requests, i, len(p.lookup.tokens)); err != nil {
			return fmt.Errorf("ngram: %w", err)
		}
		b.requests[i].Session = half(p)
	}
	return to.Propose(ctx, b.requests)
}

func (b *beside) Propose(ctx context.Context, requests []draft.Request) error {
	if err := b.delegate(ctx, requests, b.main, func(p *pair) draft.Session { return p.main }); err != nil {
		return err
	}
	for _, r := range requests {
		if !r.Branch {
			continue
		}
		chain := r
		chain.Branch, chain.Tree, b.found.Nodes = false, &b.found, b.found.Nodes[:0]
		b.lookup.propose(r.Session.(*pair).lookup, chain)
		if len(b.found.Nodes) > 0 {
			b.merger.merge(r, b.found.Nodes)
		}
	}
	return nil
}

// ProposeByLookup leaves the main drafter out, for rounds in which it would not pay.
func (b *beside) ProposeByLookup(ctx context.Context, requests []draft.Request) error {
	return b.delegate(ctx, requests, b.lookup, func(p *pair) draft.Session { return p.lookup })
}

func (b *beside) Close() error {
	if closer, ok := b.main.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// A pair is the sessions of both drafters.
type pair struct {
	main   draft.Session
	lookup *session
}

func (p *pair) Commit(tokens []int32, states capture.States) error {
	if err := p.main.Commit(tokens, states); err != nil {
		return err
	}
	return p.lookup.Commit(tokens, states)
}

func (p *pair) Close() {
	p.main.Close()
	p.lookup.Close()
}

func (p *pair) Fork(n int) (draft.Session, error) {
	forker, ok := p.main.(draft.Forker)
	lookup, _ := p.lookup.Fork(n)
	if !ok || lookup == nil {
		return nil, nil
	}
	main, err := forker.Fork(n)
	if main == nil || err != nil {
		return nil, err
	}
	return &pair{main, lookup.(*session)}, nil
}

func (p *pair) Bytes() int {
	if forker, ok := p.main.(draft.Forker); ok {
		return forker.Bytes() + p.lookup.Bytes()
	}
	return p.lookup.Bytes()
}
