package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxJSONBytes = 32 << 20 // of a config, an index or a safetensors header

// readText reads a whole file as UTF-8, honouring the byte order mark that Windows editors add.
func readText(files fs.FS, name string, limit int64) ([]byte, error) {
	data, file, err := openFile(files, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	defer file.Close()
	if data.Size() > limit {
		return nil, fmt.Errorf("%s: has %d bytes, over the limit of %d MiB", name, data.Size(), limit>>20)
	}
	text := make([]byte, data.Size())
	if _, err = io.ReadFull(data, text); err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return text, nil
}

// readJSON decodes a file that holds one object, and returns it as valid JSON too.
func readJSON(files fs.FS, name string, into any) ([]byte, error) {
	text, err := readText(files, name, maxJSONBytes)
	if err != nil {
		return nil, err
	}
	if !json.Valid(text) {
		text = quoteNonFinite(text)
	}
	if err := json.Unmarshal(text, into); err != nil {
		return nil, fmt.Errorf("%s: %w", name, describeJSON(err, text))
	}
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) { // null decodes into anything
		return nil, fmt.Errorf("%s: not a JSON object", name)
	}
	return text, nil
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// quoteNonFinite turns the bare Infinity and NaN that Python writes into strings. They are then harmless
// in a field that nobody reads, and an error that names the field where a number is needed.
func quoteNonFinite(text []byte) []byte {
	return stringOrNonFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return fmt.Appendf(nil, "%q", match)
	})
}

// describeJSON rewords a decoder's error with a line or a field, and without Go's types.
func describeJSON(err error, text []byte) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("invalid JSON on line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
			return errors.New("not a JSON object")
		}
		return fmt.Errorf("%s holds an unexpected %s", cmp.Or(mismatch.Field, "a key"), mismatch.Value)
	}
	return err
}
