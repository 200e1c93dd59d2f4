package ngram

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
)

// Beside returns d with lookup beside it. Where a request welcomes a tree, a match joins d's guesses as one more
// branch, and where the likeliest path ends, a match continues it for up to a block more. The result is an
// io.Closer, which closes d if d is one. Its sessions are Scoped, and they fork and observe if d's do.
func Beside(d draft.Drafter) draft.Drafter { return BesideWith(d, Options{}) }

// BesideWith is Beside with options for the lookup. MinMatch is 3 by default, and Block is d's.
func BesideWith(d draft.Drafter, options Options) draft.Drafter {
	options.MinMatch = cmp.Or(max(options.MinMatch, 0), 3)
	options.Block = cmp.Or(max(options.Block, 0), d.Info().Block)
	return &beside{main: d, lookup: New(options)}
}

type beside struct {
	main   draft.Drafter
	lookup *Drafter

	requests []draft.Request
	path     []int32
	found    draft.Tree
	merger   merger
}

func (b *beside) Info() draft.Info {
	info := b.main.Info()
	info.Name += "+ngram"
	info.Remembers = info.Remembers || b.lookup.options.Remember
	return info
}

func (b *beside) NewSession() (draft.Session, error) {
	main, err := b.main.NewSession()
	if err != nil {
		return nil, err
	}
	if err := b.main.Info().CheckSession(main); err != nil {
		main.Close()
		return nil, err
	}
	return &pair{main, &session{drafter: b.lookup}}, nil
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
		if err := check.Request(requests, i, p.lookup.Len()); err != nil {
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
		if isTree(r.Tree.Nodes) { // If not, the verifier will say so.
			b.join(r)
		}
	}
	return nil
}

// join adds the lookup's guesses to the main drafter's.
func (b *beside) join(r draft.Request) {
	if r.Branch {
		b.merger.merge(r, b.chainAfter(r, draft.Anchor))
	}
	if end := likeliestLeaf(r.Tree); end != draft.Anchor {
		b.merger.extend(r, end, b.chainAfter(r, end))
	}
}

// chainAfter looks up what follows a node of the request's tree. The chain lasts until the next call.
func (b *beside) chainAfter(r draft.Request, node int) []draft.Node {
	b.path = b.path[:0]
	for ; node != draft.Anchor; node = r.Tree.Nodes[node].Parent {
		b.path = append(b.path, r.Tree.Nodes[node].Token)
	}
	r.Depth -= len(b.path)
	b.path = append(b.path, r.Anchor)
	slices.Reverse(b.path)
	r.Branch, r.Tree, b.found.Nodes = false, &b.found, b.found.Nodes[:0]
	b.lookup.propose(r.Session.(*pair).lookup, r, b.path)
	return b.found.Nodes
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

func (p *pair) Observe(ranked draft.Ranked) {
	if observer, ok := p.main.(draft.Observer); ok {
		observer.Observe(ranked)
	}
}

func (p *pair) Begin(scope draft.Scope) {
	if scoped, ok := p.main.(draft.Scoped); ok {
		scoped.Begin(scope)
	}
	p.lookup.Begin(scope)
}

func (p *pair) End() {
	if scoped, ok := p.main.(draft.Scoped); ok {
		scoped.End()
	}
	p.lookup.End()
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
