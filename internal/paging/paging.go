// Package paging keeps a text's state in pages, which the texts that start alike share until one of them writes.
package paging

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// Slots is how many positions a page holds.
const Slots = backend.PageSlots

// Count is how many pages some positions take.
func Count(positions int) int { return (positions + Slots - 1) / Slots }

// A Store makes and takes back pages of some kind.
type Store[Page any] interface {
	New() (Page, error)
	// Clone returns a new page with at least the first slots of another.
	Clone(from Page, slots int) (Page, error)
	Free(Page)
}

// A Table is one text's pages. Growth adds pages and moves none. The zero Table is empty.
type Table[Page any] struct {
	pages   []Page // zero before oldest
	holders []*int // shared by all the tables that hold the page
	oldest  int
}

// Pages lists them by number, with the zero Page for those that were forgotten. The caller must not change it.
func (t *Table[Page]) Pages() []Page { return t.pages }

// Oldest is the first page that is not forgotten.
func (t *Table[Page]) Oldest() int { return t.oldest }

// Prepare makes the pages of the positions from length up to end the Table's own, so that it may write to them.
// It leaves out those that are forgotten.
func (t *Table[Page]) Prepare(store Store[Page], length, end int) error {
	for i := max(length/Slots, t.oldest); i < Count(end); i++ {
		if i == len(t.pages) {
			page, err := store.New()
			if err != nil {
				return err
			}
			t.pages, t.holders = append(t.pages, page), append(t.holders, new(1))
		} else if *t.holders[i] > 1 {
			page, err := store.Clone(t.pages[i], max(length-i*Slots, 0))
			if err != nil {
				return err
			}
			t.release(store, i)
			t.pages[i], t.holders[i] = page, new(1)
		}
	}
	return nil
}

// Forget lets go of the pages that lie wholly before a position.
func (t *Table[Page]) Forget(store Store[Page], position int) {
	for ; t.oldest < position/Slots; t.oldest++ {
		if t.oldest < len(t.pages) {
			t.release(store, t.oldest)
		} else {
			t.pages, t.holders = append(t.pages, *new(Page)), append(t.holders, nil)
		}
	}
}

func (t *Table[Page]) release(store Store[Page], i int) {
	*t.holders[i]--
	if *t.holders[i] == 0 {
		store.Free(t.pages[i])
	}
	t.pages[i], t.holders[i] = *new(Page), nil
}

// Fork returns a Table that shares the pages of the first n positions. The last of those must not be forgotten.
func (t *Table[Page]) Fork(n int) Table[Page] {
	fork := Table[Page]{pages: slices.Clone(t.pages[:Count(n)]), holders: slices.Clone(t.holders[:Count(n)]), oldest: t.oldest}
	for _, holders := range fork.holders[fork.oldest:] {
		*holders++
	}
	return fork
}

// Reset lets go of every page.
func (t *Table[Page]) Reset(store Store[Page]) {
	t.Forget(store, len(t.pages)*Slots)
	t.pages, t.holders, t.oldest = t.pages[:0], t.holders[:0], 0
}
