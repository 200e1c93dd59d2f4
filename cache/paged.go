package cache

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
)

// paged is keys and values behind a page table. Without a window it is the growing state. With one it is the
// sliding state: pages that fall behind the window come round again in front. That happens only for committed
// positions, so any block can be taken back.
type paged struct {
	layout backend.KVLayout
	window int
	pool   paging.Pool
	table  paging.Table[backend.Buffer]
}

func newPaged(device backend.Backend, layout backend.KVLayout, window int) *paged {
	return &paged{layout: layout, window: window, pool: paging.Pool{Device: device, Bytes: layout.PageBytes(), Spares: 1}}
}

func (p *paged) Prepare(length int, step Step) error {
	p.table.Forget(&p.pool, p.firstVisible(length))
	return p.table.Prepare(&p.pool, length, length+len(step.Tokens))
}

// firstVisible is the oldest position that a row at some position sees.
func (p *paged) firstVisible(position int) int {
	if p.window == 0 {
		return 0
	}
	return max(0, position-p.window+1)
}

// Truncate closes the gaps that a tree's other branches leave. Slots after the path are simply written again.
func (p *paged) Truncate(length int, path []int) {
	for depth, row := range path {
		if row != depth {
			p.pool.Device.MoveKV(p.layout, p.table.Pages(), length+depth, length+row)
		}
	}
}

func (p *paged) Reset() { p.table.Reset(&p.pool) }

func (p *paged) Close() {
	p.Reset()
	p.pool.Close()
}

func (p *paged) memory() []backend.Buffer { return p.table.Pages() }

func (p *paged) footprint() Footprint {
	f := Footprint{PageBytes: p.pool.Bytes, Window: p.window, Shared: true}
	if p.window > 0 {
		f.FixedBytes = p.pool.Spares * p.pool.Bytes
	}
	return f
}

func (p *paged) reaches(n, _ int) bool { return p.firstVisible(n)/paging.Slots >= p.table.Oldest() }

func (p *paged) fork(n int) (handler, error) {
	fork := newPaged(p.pool.Device, p.layout, p.window)
	fork.table = p.table.Fork(n)
	return fork, nil
}
