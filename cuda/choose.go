package cuda

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

var _ backend.Chooser = (*device)(nil)

// Buckets are close together, since padding costs time in prefill, and few, since each has its own graphs.
func (*device) Buckets() []int {
	const mostRows = 2048
	buckets := []int{1, 2, 4, 8, 16, 24, 32, 48, 64, 96}
	for rows := widest; rows <= mostRows; rows += widest {
		buckets = append(buckets, rows)
	}
	return buckets
}

type chooseArgs struct {
	tokens, logits, ranked view
	draws                  address
}

func (d *device) Choose(tokens, logits backend.Tensor, draws []sample.Draw) {
	d.settle()
	args, ranks, threads := chooseArgs{tokens: viewOf(tokens), logits: viewOf(logits)}, 1, warpLanes
	for _, draw := range draws {
		ranks = max(ranks, int(draw.TopK))
		if draw.Scale != 0 && draw.TopK == 0 {
			threads = min(1024, roundUp(ceilDiv(logits.Cols, 8), warpLanes))
		}
	}
	if slices.ContainsFunc(draws, func(draw sample.Draw) bool { return draw.Scale != 0 }) {
		d.pass.words = d.pass.words[:0]
		add(&d.pass.words, draws...)
		args.draws = d.upload(&d.scratch.draws, d.pass.words)
	}
	args.ranked = view{d.reserve(&d.scratch.routes, logits.Rows*ranks*backend.ElementBytes), int32(ranks), int32(ranks)}
	d.topK(logits.Rows, topKArgs{logits: args.logits, ids: args.ranked})
	launch(d, chooseKernel, blocks(logits.Rows, 1, 1, threads), args)
}

// A mailbox is pinned memory, and the event after which it holds a download.
type mailbox struct {
	memory  []byte
	arrived driver.Event
	taken   bool
}

func (m *mailbox) free(stream *driver.Stream) (err error) {
	if m.memory != nil {
		err = stream.FreePinned(m.memory)
	}
	return driver.First(err, stream.FreeEvent(m.arrived))
}

func (d *device) freeMailbox(bytes int) (*mailbox, error) {
	const smallest = 16 << 10
	for _, m := range d.mailboxes {
		if !m.taken && len(m.memory) >= bytes {
			return m, nil
		}
	}
	event, err := d.stream.NewEvent()
	if err != nil {
		return nil, err
	}
	m := &mailbox{arrived: event}
	d.mailboxes = append(d.mailboxes, m)
	m.memory, err = d.stream.AllocPinned(max(2*bytes, smallest))
	return m, err
}

func (d *device) Flush() error {
	d.ready()
	return d.takeError()
}

func (d *device) Fetch(src backend.Tensor) (backend.Arrival, error) {
	if err := d.Flush(); err != nil {
		return nil, err
	}
	count := src.Rows * src.Cols
	m, err := d.freeMailbox(count * backend.ElementBytes)
	if err == nil && count > 0 {
		err = d.stream.Download(m.memory[:count*backend.ElementBytes], addressOf(src))
	}
	if err == nil {
		err = d.stream.Record(m.arrived)
	}
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	m.taken = true
	return func(dst []int32) ([]int32, error) {
		m.taken = false
		if d.closed {
			return dst, errClosed
		}
		if err := d.stream.Await(m.arrived); err != nil {
			return dst, fmt.Errorf("cuda: %w", err)
		}
		return append(dst, unsafe.Slice((*int32)(unsafe.Pointer(&m.memory[0])), count)...), nil
	}, nil
}
