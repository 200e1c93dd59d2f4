// Package arrowfile writes columns of integers in Arrow's streaming format, in which Hugging Face datasets are saved.
// It follows Arrow's Schema.fbs and Message.fbs. Arrow's own Go library is far larger than this one use is worth.
package arrowfile

import (
	"encoding/binary"
	"io"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"
)

// The values of Arrow's enumerations.
const (
	version5                  = 4
	schemaHeader, batchHeader = 1, 3
	intType, listType         = 2, 12
)

const continuation = 0xffffffff

// A Column has an int64 in each row, or a list of them.
type Column struct {
	Name string
	List bool
}

// A Row has each column's values, which is one value unless the column is a list.
type Row [][]int64

// WriteSchema starts a stream.
func WriteSchema(w io.Writer, columns []Column) error {
	b := flatbuffers.NewBuilder(0)
	var fields []flatbuffers.UOffsetT
	for _, c := range columns {
		if c.List {
			fields = append(fields, field(b, c.Name, field(b, "item")))
		} else {
			fields = append(fields, field(b, c.Name))
		}
	}
	list := b.CreateVectorOfTables(fields)
	b.StartObject(2)
	b.PrependUOffsetTSlot(1, list, 0)
	return writeMessage(w, b, schemaHeader, b.EndObject(), nil)
}

// field is a list of item, or an int64 without one.
func field(b *flatbuffers.Builder, name string, item ...flatbuffers.UOffsetT) flatbuffers.UOffsetT {
	text, children, kind := b.CreateString(name), b.CreateVectorOfTables(item), byte(listType)
	b.StartObject(2)
	if len(item) == 0 {
		kind = intType
		b.PrependInt32Slot(0, 64, 0)      // bitWidth
		b.PrependBoolSlot(1, true, false) // is_signed
	}
	details := b.EndObject()
	b.StartObject(6)
	b.PrependUOffsetTSlot(0, text, 0)
	b.PrependBoolSlot(1, true, false) // nullable
	b.PrependByteSlot(2, kind, 0)
	b.PrependUOffsetTSlot(3, details, 0)
	b.PrependUOffsetTSlot(5, children, 0)
	return b.EndObject()
}

// WriteBatch adds rows to a stream. They may hold 2³¹ − 1 values in a column.
func WriteBatch(w io.Writer, columns []Column, rows []Row) error {
	var nodes, buffers []int // in pairs: length and nulls, offset and length
	var body []byte
	addArray := func(length int, values any) {
		start := len(body)
		body, _ = binary.Append(body, binary.LittleEndian, values) // Their size is fixed.
		// Without nulls, the buffer that would mark them is empty.
		nodes, buffers = append(nodes, length, 0), append(buffers, start, 0, start, len(body)-start)
		body = padded(body)
	}
	for i, c := range columns {
		ends, values := []int32{0}, []int64{}
		for _, row := range rows {
			values = append(values, row[i]...)
			ends = append(ends, int32(len(values)))
		}
		if c.List {
			addArray(len(rows), ends)
		}
		addArray(len(values), values)
	}
	b := flatbuffers.NewBuilder(0)
	nodeList, bufferList := pairs(b, nodes), pairs(b, buffers)
	b.StartObject(3)
	b.PrependInt64Slot(0, int64(len(rows)), 0)
	b.PrependUOffsetTSlot(1, nodeList, 0)
	b.PrependUOffsetTSlot(2, bufferList, 0)
	return writeMessage(w, b, batchHeader, b.EndObject(), body)
}

// pairs is a vector of structs of two longs.
func pairs(b *flatbuffers.Builder, values []int) flatbuffers.UOffsetT {
	b.StartVector(16, len(values)/2, 8)
	for _, value := range slices.Backward(values) {
		b.PrependInt64(int64(value))
	}
	return b.EndVector(len(values) / 2)
}

// WriteEnd ends a stream.
func WriteEnd(w io.Writer) error {
	return binary.Write(w, binary.LittleEndian, []uint32{continuation, 0})
}

func writeMessage(w io.Writer, b *flatbuffers.Builder, kind byte, header flatbuffers.UOffsetT, body []byte) error {
	b.StartObject(4)
	b.PrependInt16Slot(0, version5, 0)
	b.PrependByteSlot(1, kind, 0)
	b.PrependUOffsetTSlot(2, header, 0)
	b.PrependInt64Slot(3, int64(len(body)), 0)
	b.Finish(b.EndObject())
	metadata := padded(b.FinishedBytes())
	start := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, continuation), uint32(len(metadata)))
	_, err := w.Write(slices.Concat(start, metadata, body))
	return err
}

func padded(data []byte) []byte { return append(data, make([]byte, -len(data)&7)...) }
