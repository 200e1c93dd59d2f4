package rows

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"

	"github.com/parquet-go/parquet-go"
)

const parquetStart = "PAR1\x15"

// readParquet is given a nil file if that does not hold the data as it is.
func readParquet(data, file io.Reader) pull {
	var next pull
	number := 0
	return func() (row Row, err error) {
		defer func() {
			if fault := recover(); fault != nil { // The library panics on some damaged files.
				err = fmt.Errorf("%v", fault)
			}
			if err != nil && (next == nil || err != io.EOF) { //nolint:errorlint // A wrapped EOF is a file cut short.
				err = fmt.Errorf("the Parquet data is damaged or cut short: %s", err.Error())
			}
		}()
		if next == nil {
			if next, err = openParquet(data, file); err != nil {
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

// asJSON gives null for what JSON lacks, as pandas does for NaN.
func asJSON(value any) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		return json.RawMessage("null")
	}
	return text
}
