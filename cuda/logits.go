package cuda

import (
	"unsafe"

	"github.com/specdec/specdec/internal/backend"
)

type editedRow struct {
	shared, sharedCount int32
	own, ownCount       int32
	mask, maskWords     int32
}

type editArgs struct {
	out, logits view
	words       address
}

func (d *device) Edit(out, logits backend.Tensor, rows []backend.RowEdits) {
	const threads, blockCols, rowWords = 256, 4096, int(unsafe.Sizeof(editedRow{})) / backend.ElementBytes
	d.settle()
	w := &d.pass.words
	*w = resized(*w, len(rows)*rowWords)
	var row editedRow
	for i, edits := range rows {
		if i == 0 || !sameSlice(edits.Shared, rows[i-1].Shared) {
			row.shared, row.sharedCount = add(w, edits.Shared...), int32(len(edits.Shared))
		}
		row.own, row.ownCount, row.maskWords = add(w, edits.Own...), int32(len(edits.Own)), -1
		if edits.Masked {
			row.mask, row.maskWords = add(w, edits.Mask...), int32(2*len(edits.Mask))
		}
		copy(bytesOf((*w)[i*rowWords:]...), bytesOf(row))
	}
	launch(d, editKernel, blocks(len(rows), ceilDiv(logits.Cols, blockCols), 1, threads), editArgs{viewOf(out), viewOf(logits), d.upload(&d.scratch.edits, *w)})
}

func sameSlice[T any](a, b []T) bool {
	return len(a) == len(b) && unsafe.SliceData(a) == unsafe.SliceData(b)
}

type weighArgs struct{ logits, tokens, ranked, masses, values view }

func (d *device) Weigh(op backend.Weigh) {
	const parts, perThread = backend.MassWords / 2, 8
	d.settle()
	args := weighArgs{viewOf(op.Logits), viewOf(op.Tokens), viewOf(op.IDs), viewOf(op.Masses), viewOf(op.Values)}
	d.topK(op.Logits.Rows, topKArgs{logits: args.logits, ids: args.ranked})
	launch(d, weighKernel, blocks(op.Logits.Rows, parts, 1, min(1024, roundUp(ceilDiv(op.Logits.Cols, parts*perThread), warpLanes))), args)
}
