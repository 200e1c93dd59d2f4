// Package torchfile writes dictionaries that torch.load reads: a zip archive of a pickle and each tensor's bytes.
package torchfile

import (
	"archive/zip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
)

// The storage classes.
const (
	Float    = "FloatStorage"
	BFloat16 = "BFloat16Storage"
	Long     = "LongStorage"
)

// A Tensor stands in the dictionary under each of its names, and in the file once.
type Tensor struct {
	Names   []string
	Storage string
	Shape   []int
	Data    []byte // little-endian, in row-major order
}

// The opcodes of Python's pickle protocol 2.
const (
	start      = "\x80\x02"
	mark       = "("
	emptyDict  = "}"
	emptyTuple = ")"
	tuple      = "t"
	setItems   = "u"
	reduce     = "R"
	persistent = "Q"
	isFalse    = "\x89"
	stop       = "."
)

func text(s string) string {
	return "X" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(s)))) + s
}

func number(n int) string {
	return "\x8a\x08" + string(binary.LittleEndian.AppendUint64(nil, uint64(n)))
}

func global(module, name string) string { return "c" + module + "\n" + name + "\n" }

// pickle is the call that rebuilds the tensor from the storage with that key.
func (t Tensor) pickle(key int) string {
	size, shape, strides := 1, "", ""
	for _, n := range slices.Backward(t.Shape) {
		shape, strides, size = number(n)+shape, number(size)+strides, size*n
	}
	storage := mark + text("storage") + global("torch", t.Storage) + text(fmt.Sprint(key)) + text("cpu") + number(size) + tuple + persistent
	noHooks := global("collections", "OrderedDict") + emptyTuple + reduce
	return global("torch._utils", "_rebuild_tensor_v2") +
		mark + storage + number(0) + mark + shape + tuple + mark + strides + tuple + isFalse + noHooks + tuple + reduce
}

// WriteTensors writes a dictionary of tensors.
func WriteTensors(w io.Writer, tensors ...Tensor) error {
	var items []byte
	var storages []file
	for key, t := range tensors {
		for _, name := range t.Names {
			items = append(items, text(name)+t.pickle(key)...)
		}
		storages = append(storages, file{fmt.Sprint("data/", key), t.Data})
	}
	return write(w, items, storages)
}

// WriteCounts writes a dictionary of numbers.
func WriteCounts(w io.Writer, counts map[int32]int) error {
	var items []byte
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, number(int(key))+number(counts[key])...)
	}
	return write(w, items, nil)
}

type file struct {
	name string
	data []byte
}

// write pads each file to a multiple of 64 bytes, as torch.save does so that the archive can be mapped.
func write(w io.Writer, items []byte, storages []file) error {
	const headerBytes, paddingHeader, alignment = 30, 4, 64
	pickle := file{"data.pkl", []byte(start + emptyDict + mark + string(items) + setItems + stop)}
	archive, offset := zip.NewWriter(w), 0
	for _, f := range slices.Concat([]file{pickle, {"byteorder", []byte("little")}}, storages, []file{{"version", []byte("3\n")}}) {
		name, size := "archive/"+f.name, uint64(len(f.data))
		offset += headerBytes + len(name) + paddingHeader
		padding := -offset & (alignment - 1)
		offset += padding + len(f.data)
		into, err := archive.CreateRaw(&zip.FileHeader{
			Name: name, CRC32: crc32.ChecksumIEEE(f.data), CompressedSize64: size, UncompressedSize64: size,
			Extra: append([]byte{'F', 'B', byte(padding), 0}, make([]byte, padding)...),
		})
		if err == nil {
			_, err = into.Write(f.data)
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}
