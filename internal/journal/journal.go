// Package journal keeps files that survive a kill at any moment: logs of JSON lines that only grow, and
// files that are replaced whole.
package journal

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// A Place is where a line lies in its file.
type Place struct {
	Offset int64
	Length int
}

// A Line is a decoded line and its place.
type Line[T any] struct {
	Value T
	Place Place
	// Number counts from 1.
	Number int
}

// A Log is a file with one T a line. A last line that a kill cut short does not count.
type Log[T any] struct {
	file *os.File
	end  int64 // after the last whole line
}

// Open opens a log for reading, and passes visit each line that it holds.
func Open[T any](path string, visit func(Line[T]) error) (*Log[T], error) {
	return open(path, os.O_RDONLY, visit)
}

// Resume is Open for a log that may not exist yet and will grow. The caller must hold the folder's Lock.
func Resume[T any](path string, visit func(Line[T]) error) (*Log[T], error) {
	log, err := open(path, os.O_RDWR|os.O_CREATE, visit)
	if err != nil {
		return nil, err
	}
	if err := log.file.Truncate(log.end); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

func open[T any](path string, flags int, visit func(Line[T]) error) (*Log[T], error) {
	file, err := os.OpenFile(path, flags, 0o666)
	if err != nil {
		return nil, err
	}
	log := &Log[T]{file: file}
	if err := log.scan(visit); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return log, nil
}

func (l *Log[T]) scan(visit func(Line[T]) error) error {
	r := bufio.NewReader(l.file)
	for number := 1; ; number++ {
		text, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) && isTorn(text) {
			return nil
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		line := Line[T]{Place: Place{l.end, len(text)}, Number: number}
		l.end += int64(len(text))
		if len(trim(text)) == 0 {
			continue
		}
		if err := json.Unmarshal(trim(text), &line.Value); err != nil {
			return fmt.Errorf("%s: line %d is not the one JSON object that it should be: %w", l.file.Name(), number, err)
		}
		if err := visit(line); err != nil {
			return fmt.Errorf("%s: line %d: %w", l.file.Name(), number, err)
		}
	}
}

// isTorn reports whether text is the mere start of a value. A power cut may leave zeros after it.
func isTorn(text []byte) bool {
	err := json.NewDecoder(bytes.NewReader(bytes.TrimRight(trim(text), "\x00"))).Decode(new(json.RawMessage))
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// Read yields the values of a log in order, and stops at the first error.
func Read[T any](path string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		stopped := errors.New("stopped")
		log, err := Open(path, func(line Line[T]) error {
			if !yield(line.Value, nil) {
				return stopped
			}
			return nil
		})
		if err == nil {
			err = log.Close()
		}
		if err != nil && !errors.Is(err, stopped) {
			var none T
			yield(none, err)
		}
	}
}

// At reads one line again.
func (l *Log[T]) At(place Place) (T, error) {
	var value T
	text := make([]byte, place.Length)
	if _, err := l.file.ReadAt(text, place.Offset); err != nil {
		return value, fmt.Errorf("%s changed while in use: %w", l.file.Name(), err)
	}
	err := json.Unmarshal(trim(text), &value)
	return value, err
}

// Append adds a line, and returns once it is on disk.
func (l *Log[T]) Append(value T) (Place, error) {
	var text bytes.Buffer
	var last [1]byte
	if n, _ := l.file.ReadAt(last[:], l.end-1); n == 1 && last[0] != '\n' {
		text.WriteByte('\n') // A kill fell between a line and its ending.
	}
	if err := NewEncoder(&text).Encode(value); err != nil {
		return Place{}, err
	}
	if _, err := l.file.WriteAt(text.Bytes(), l.end); err != nil {
		return Place{}, err
	}
	place := Place{l.end, text.Len()}
	l.end += int64(text.Len())
	return place, l.file.Sync()
}

// Close closes the file.
func (l *Log[T]) Close() error { return l.file.Close() }

// Lock creates a folder if need be and claims it for this process. The claim ends with the process.
func Lock(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, ".lock"), flock.SetPermissions(0o666))
	// Some cluster file systems have no locks. Only a lock that another holds is a reason to stop.
	if ok, err := lock.TryLock(); !ok && err == nil {
		return nil, fmt.Errorf("another run is writing to %s; give each run and each shard its own folder", dir)
	}
	return lock, nil
}

// trim drops what an editor may have put around a value.
func trim(text []byte) []byte { return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF"))) }
