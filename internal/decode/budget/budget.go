// Package budget counts the memory of texts' states in pages, from their footprints. It allocates none of it,
// so it can say what a step will need before the step runs. A page that texts share counts once.
package budget

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/paging"
)

// Bytes is the most that states take alone at some length, if no step has a guess or more than chunk rows.
func Bytes(footprints []cache.Footprint, length, chunk int) (bytes int) {
	for _, f := range footprints {
		bytes += f.FixedBytes + mostPages(f, length, chunk)*f.PageBytes
	}
	return bytes
}

// CheckpointBytes is the most that a fork keeps to itself once its original has gone on.
func CheckpointBytes(footprints []cache.Footprint, length, chunk int) (bytes int) {
	for _, f := range footprints {
		pages := 1
		if !f.Shared || f.Window > 0 {
			pages = mostPages(f, length, chunk)
		}
		bytes += f.FixedBytes + pages*f.PageBytes
	}
	return bytes
}

func mostPages(f cache.Footprint, length, chunk int) int {
	if f.Window > 0 {
		return min(paging.Count(length), paging.Count(f.Window+chunk)+1)
	}
	return paging.Count(length)
}

// Mebibytes words a size for users.
func Mebibytes(bytes int) string {
	if bytes < 100<<20 {
		return fmt.Sprintf("%.3g MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%d MiB", bytes>>20)
}

// A Ledger has the bytes of all its Claims. A page may be both Running and Kept.
type Ledger struct{ Total, Running, Kept int }

// A Claim is one text's part of a Ledger. It counts as running until it is kept.
type Claim struct {
	ledger      *Ledger
	kept        bool
	parts       []part // the target's, and then the drafter's
	targetParts int
	measured    int // see Keep
}

type part struct {
	cache.Footprint
	pages   []*holders // nil before oldest
	oldest  int
	guesses int
}

// holders counts the Claims that have a page.
type holders struct{ running, kept int }

func (h *holders) all() int { return h.running + h.kept }

// Open starts the Claim of an empty text.
func (l *Ledger) Open(target, drafter []cache.Footprint) *Claim {
	c := &Claim{ledger: l, targetParts: len(target)}
	for _, f := range slices.Concat(target, drafter) {
		c.add(part{Footprint: f})
	}
	return c
}

func (c *Claim) add(p part) {
	c.parts = append(c.parts, p)
	c.holdPart(&p, +1)
}

// charge counts bytes that no other Claim has.
func (c *Claim) charge(bytes int) {
	c.ledger.Total += bytes
	if c.kept {
		c.ledger.Kept += bytes
	} else {
		c.ledger.Running += bytes
	}
}

// hold takes a page if change is +1, and lets go of it if change is −1.
func (c *Claim) hold(page *holders, bytes, change int) {
	c.tally(page, -bytes)
	if c.kept {
		page.kept += change
	} else {
		page.running += change
	}
	c.tally(page, bytes)
}

func (c *Claim) tally(page *holders, bytes int) {
	c.ledger.Total += bytes * min(page.all(), 1)
	c.ledger.Running += bytes * min(page.running, 1)
	c.ledger.Kept += bytes * min(page.kept, 1)
}

func (c *Claim) holdPart(p *part, change int) {
	c.charge(change * (p.FixedBytes + p.guesses*p.GuessBytes))
	for _, page := range p.pages[p.oldest:] {
		c.hold(page, p.PageBytes, change)
	}
}

func (c *Claim) holdAll(change int) {
	c.charge(change * c.measured)
	for i := range c.parts {
		c.holdPart(&c.parts[i], change)
	}
}

// A Step is some certain rows and guesses after a text's committed positions.
type Step struct{ Length, Certain, Guesses int }

// written is the range of pages that a Step writes to.
func (s Step) written() (first, end int) {
	return s.Length / paging.Slots, paging.Count(s.Length + s.Certain + s.Guesses)
}

// firstSeen is the oldest page that a part keeps through a Step.
func (p *part) firstSeen(s Step) int {
	if p.Window == 0 {
		return 0
	}
	return min(max(0, s.Length-p.Window+1)/paging.Slots, len(p.pages))
}

// owns reports whether a part has a page and may write to it.
func (p *part) owns(i int) bool { return i < len(p.pages) && p.pages[i].all() == 1 }

// Need is how much the Ledger's Total would rise if the Claim took a Step.
func (c *Claim) Need(s Step) (bytes int) {
	first, end := s.written()
	for i := range c.parts {
		p := &c.parts[i]
		bytes += max(0, s.Guesses-p.guesses) * p.GuessBytes
		for page := p.oldest; page < p.firstSeen(s); page++ {
			if p.owns(page) {
				bytes -= p.PageBytes
			}
		}
		for page := max(first, p.oldest); page < end; page++ {
			if !p.owns(page) {
				bytes += p.PageBytes
			}
		}
	}
	return bytes
}

// Take counts what a Step needs. Taking it again changes nothing.
func (c *Claim) Take(s Step) {
	first, end := s.written()
	for i := range c.parts {
		p := &c.parts[i]
		c.charge(max(0, s.Guesses-p.guesses) * p.GuessBytes)
		p.guesses = max(p.guesses, s.Guesses)
		for ; p.oldest < p.firstSeen(s); p.oldest++ {
			c.hold(p.pages[p.oldest], p.PageBytes, -1)
			p.pages[p.oldest] = nil
		}
		for page := max(first, p.oldest); page < end && p.PageBytes > 0; page++ {
			if !p.owns(page) {
				c.renew(p, page)
			}
		}
	}
}

// renew gives a part a page of its own, in place of a shared one or after its last.
func (c *Claim) renew(p *part, i int) {
	if i < len(p.pages) {
		c.hold(p.pages[i], p.PageBytes, -1)
	} else {
		p.pages = append(p.pages, nil)
	}
	p.pages[i] = &holders{}
	c.hold(p.pages[i], p.PageBytes, +1)
}

// Growth is about how much more the Claim takes on its way to some length, in steps of chunk rows.
func (c *Claim) Growth(length, chunk int) (bytes int) {
	for i := range c.parts {
		p := &c.parts[i]
		bytes += max(0, mostPages(p.Footprint, length, chunk)-(len(p.pages)-p.oldest)) * p.PageBytes
	}
	return bytes
}

// Bytes is what the Claim would take if it shared nothing.
func (c *Claim) Bytes() int {
	bytes := c.measured
	for i := range c.parts {
		p := &c.parts[i]
		bytes += p.FixedBytes + p.guesses*p.GuessBytes + (len(p.pages)-p.oldest)*p.PageBytes
	}
	return bytes
}

// Guessed reports whether the Claim has taken guesses, whose memory a fork would not have.
func (c *Claim) Guessed() bool {
	return slices.ContainsFunc(c.parts, func(p part) bool { return p.guesses > 0 })
}

// Fork returns a running Claim for the first n positions, with or without the drafter's parts.
func (c *Claim) Fork(n int, withDrafter bool) *Claim {
	fork, parts := &Claim{ledger: c.ledger, targetParts: c.targetParts}, c.parts
	if !withDrafter {
		parts = parts[:c.targetParts]
	}
	for _, p := range parts {
		pages := slices.Clone(p.pages[:min(paging.Count(n), len(p.pages))])
		oldest := min(p.oldest, len(pages))
		for i := oldest; i < len(pages) && !p.Shared; i++ {
			pages[i] = &holders{}
		}
		fork.add(part{Footprint: p.Footprint, pages: pages, oldest: oldest})
	}
	return fork
}

// DropDrafter lets go of the drafter's parts.
func (c *Claim) DropDrafter() {
	for i := c.targetParts; i < len(c.parts); i++ {
		c.holdPart(&c.parts[i], -1)
	}
	c.parts = c.parts[:c.targetParts]
}

// Keep counts the Claim as kept from now on. A target or a drafter that gives no footprints counts as measured.
func (c *Claim) Keep(targetBytes, drafterBytes func() int) {
	c.holdAll(-1)
	c.kept = true
	if c.targetParts == 0 {
		c.measured += targetBytes()
	}
	if c.targetParts == len(c.parts) {
		c.measured += drafterBytes()
	}
	c.holdAll(+1)
}

// Release lets go of everything.
func (c *Claim) Release() {
	c.holdAll(-1)
	*c = Claim{ledger: c.ledger}
}
