package paging

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type page [Slots]int

// A flakyStore knows its live pages, and now and then has none to give.
type flakyStore struct {
	t      *testing.T
	random *rand.Rand
	live   map[*page]bool
}

func (s flakyStore) New() (*page, error) { return s.Clone(new(page), 0) }

func (s flakyStore) Clone(from *page, slots int) (*page, error) {
	if s.random.IntN(10) == 0 {
		return nil, errors.New("out of memory")
	}
	to := new(page)
	copy(to[:], from[:slots])
	s.live[to] = true
	return to, nil
}

func (s flakyStore) Free(p *page) {
	require.True(s.t, s.live[p], "a page is freed twice")
	delete(s.live, p)
}

func TestTablesKeepTheirOwnTextAndFreeEveryPage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	store := flakyStore{t, random, map[*page]bool{}}
	var tables [4]Table[*page]
	var texts [4][]int
	for range 2000 {
		i, other := random.IntN(4), random.IntN(4)
		switch table, n := &tables[i], random.IntN(len(texts[other])+1); random.IntN(6) {
		case 0:
			if i != other && n/Slots >= tables[other].Oldest() {
				table.Reset(store)
				*table, texts[i] = tables[other].Fork(n), slices.Clone(texts[other][:n])
			}
		case 1:
			table.Forget(store, len(texts[i])-200)
		default:
			end := len(texts[i]) + random.IntN(100)
			err := table.Prepare(store, len(texts[i]), end)
			for at := len(texts[i]); at < end && err == nil; at++ {
				texts[i] = append(texts[i], random.Int())
				table.Pages()[at/Slots][at%Slots] = texts[i][at]
			}
		}
		for i, text := range texts {
			for number := tables[i].Oldest(); number < Count(len(text)); number++ {
				p, want := tables[i].Pages()[number], text[number*Slots:min(len(text), (number+1)*Slots)]
				require.True(t, store.live[p] && slices.Equal(want, p[:len(want)]))
			}
		}
	}
	for i := range tables {
		tables[i].Reset(store)
	}
	require.Empty(t, store.live)
}
