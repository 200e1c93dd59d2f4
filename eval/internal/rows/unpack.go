package rows

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// MaxBytes bounds what must be in memory at once: a row, or a file whose layout cannot be read as a stream.
const MaxBytes = 1 << 30

type compression struct {
	name, extension string
	starts          func(head []byte) bool
	open            func(io.Reader) (io.Reader, error)
}

func startsWith(magic string) func([]byte) bool {
	return func(head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) }
}

func compressions() []compression {
	return []compression{
		{"gzip", ".gz", startsWith("\x1f\x8b"), func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }},
		{"xz", ".xz", startsWith("\xfd7zXZ\x00"), func(r io.Reader) (io.Reader, error) { return xz.NewReader(r) }},
		// With one decoder it starts no goroutine, and so needs no closing.
		{"zstd", ".zst", startsWith("\x28\xb5\x2f\xfd"), func(r io.Reader) (io.Reader, error) { return zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) }},
		{
			"bzip2", ".bz2", func(head []byte) bool { return startsWith("BZh")(head) && bytes.Index(head, []byte("1AY&SY")) == 4 },
			func(r io.Reader) (io.Reader, error) { return bzip2.NewReader(r), nil },
		},
	}
}

// Unpacked is a file's name without the ending of a compressed file.
func Unpacked(name string) string {
	extension := filepath.Ext(name)
	if slices.ContainsFunc(compressions(), func(c compression) bool { return strings.EqualFold(extension, c.extension) }) {
		return strings.TrimSuffix(name, extension)
	}
	return name
}

// unpack undoes any compression. Packed tells whether there was one.
func unpack(r io.Reader) (data *bufio.Reader, packed bool, err error) {
	data = bufio.NewReader(r)
	head, err := data.Peek(16)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	for _, c := range compressions() {
		if c.starts(head) {
			u := &unpacker{name: c.name}
			u.reader, err = c.open(data)
			return bufio.NewReader(u), true, u.explain(err)
		}
	}
	return data, false, nil
}

// An unpacker words a decompressor's errors, which a parser would take for its own.
type unpacker struct {
	name   string
	reader io.Reader
	err    error
}

func (u *unpacker) Read(into []byte) (n int, err error) {
	if u.err == nil {
		n, err = u.reader.Read(into)
		u.err = u.explain(err)
	}
	return n, u.err
}

func (u *unpacker) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the %s data is cut short; fetch the file again", u.name)
	}
	return fmt.Errorf("the %s data is damaged: %w", u.name, err)
}

func refuseBinary(head []byte) error {
	// A Hugging Face dataset is saved as a stream, and Feather as a file.
	for magic, open := range map[string]string{"\xff\xff\xff\xff": "open_stream", "ARROW1\x00": "open_file"} {
		if startsWith(magic)(head) {
			return fmt.Errorf(`it is in Arrow's format; convert it to Parquet with: python -c "import sys, pyarrow as a, pyarrow.parquet as p; `+
				`p.write_table(a.ipc.%s(sys.argv[1]).read_all(), sys.argv[2])" FILE suite.parquet`, open)
		}
	}
	for magic, kind := range map[string]string{
		"PK\x03\x04":          "a zip archive or a spreadsheet",
		"\xd0\xcf\x11\xe0":    "a spreadsheet",
		"7z\xbc\xaf\x27\x1c":  "a 7-Zip archive",
		"\x04\x22\x4d\x18":    "compressed with LZ4",
		"\x80\x04\x95":        "a Python pickle",
		"\x80\x05\x95":        "a Python pickle",
		"SQLite format 3\x00": "an SQLite database",
		"%PDF-":               "a PDF file",
		"version https://git-lfs.github.com/spec/": "a Git LFS pointer, not the data",
	} {
		if startsWith(magic)(head) {
			return fmt.Errorf("it is %s; save the rows as JSON Lines, CSV or Parquet", kind)
		}
	}
	if len(head) > 262 && string(head[257:262]) == "ustar" && head[256] == 0 {
		return errors.New("it is a tar archive; unpack it, and name the file with the prompts")
	}
	return nil
}

// A boundedReader fails once MaxBytes have been read since the last row.
type boundedReader struct {
	io.Reader
	read int
}

func bounded(r io.Reader) *boundedReader { return &boundedReader{Reader: r} }

func (b *boundedReader) Read(into []byte) (int, error) {
	if b.read > MaxBytes {
		return 0, errors.New("more than 1 GiB of it would have to be read at once; save it as JSON Lines, or split it")
	}
	n, err := b.Reader.Read(into)
	b.read += n
	return n, err
}
