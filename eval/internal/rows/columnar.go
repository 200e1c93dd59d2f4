package rows

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/parquet-go/parquet-go"
)

// A pull gives the next row of a file, and io.EOF after the last.
type pull func() (Row, error)

// openColumnar returns nil unless the data is Parquet or Arrow. File is nil if it does not hold the data as it is.
func openColumnar(data *bufio.Reader, file io.Reader) pull {
	head, _ := data.Peek(8)
	switch {
	case startsWith("PAR1\x15")(head):
		return guarded("Parquet", func() (pull, error) { return openParquet(data, file) })
	case startsWith("ARROW1\x00")(head):
		_, _ = data.Discard(len(head)) // A file is a stream between a mark and a footer.
		fallthrough
	case startsWith("\xff\xff\xff\xff")(head):
		return guarded("Arrow", func() (pull, error) { return openArrow(data) })
	}
	return nil
}

// guarded numbers the rows, and names the format in errors. Both libraries panic on some damaged files.
func guarded(format string, open func() (pull, error)) pull {
	var next pull
	number := 0
	return func() (row Row, err error) {
		defer func() {
			if fault := recover(); fault != nil {
				err = fmt.Errorf("%v", fault)
			}
			if err != nil && (next == nil || err != io.EOF) { //nolint:errorlint // A wrapped EOF is a file cut short.
				err = fmt.Errorf("the %s data is damaged or cut short: %s", format, err.Error())
			}
		}()
		if next == nil {
			if next, err = open(); err != nil {
				return Row{}, err
			}
		}
		row, err = next()
		number++
		row.Line, row.Numbered, row.Cells = number, true, true
		return row, err
	}
}

func openParquet(data, file io.Reader) (pull, error) {
	whole, size, err := randomAccess(data, file)
	if err != nil {
		return nil, err
	}
	opened, err := parquet.OpenFile(whole, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	reader := parquet.NewReader(opened)
	return func() (row Row, _ error) {
		values := map[string]any{}
		if err := reader.Read(&values); err != nil {
			return row, err
		}
		for _, column := range opened.Schema().Fields() {
			row.Fields = append(row.Fields, Field{column.Name(), asJSON(values[column.Name()])})
		}
		return row, nil
	}, nil
}

// randomAccess holds the data in memory if it comes from a pipe or a compressed file.
func randomAccess(data, file io.Reader) (io.ReaderAt, int64, error) {
	if f, ok := file.(interface {
		io.ReaderAt
		Stat() (fs.FileInfo, error)
	}); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return f, info.Size(), nil
		}
	}
	whole, err := io.ReadAll(bounded(data))
	return bytes.NewReader(whole), int64(len(whole)), err
}

func openArrow(data io.Reader) (pull, error) {
	reader, err := ipc.NewReader(data)
	if err != nil {
		return nil, err
	}
	var batch arrow.RecordBatch
	index := 0
	return func() (row Row, err error) {
		for ; batch == nil || index >= int(batch.NumRows()); index = 0 {
			if batch, err = reader.Read(); err != nil {
				return row, err
			}
		}
		for i, column := range batch.Columns() {
			row.Fields = append(row.Fields, Field{batch.ColumnName(i), asJSON(column.GetOneForMarshal(index))})
		}
		index++
		return row, nil
	}, nil
}

// asJSON gives null for what JSON lacks, as pandas does for NaN.
func asJSON(value any) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		return json.RawMessage("null")
	}
	return text
}

// all passes visit each row until it returns an error.
func (next pull) all(visit func(Row) error) error {
	for {
		row, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && row.Fields != nil {
			err = visit(row)
		}
		if err != nil {
			return err
		}
	}
}
