package capture

import (
	"encoding/json"
	"iter"
	"path/filepath"

	"github.com/specdec/specdec/internal/journal"
)

// An Entry is a line of a capture folder's index.jsonl. It describes one turn of one prompt.
type Entry struct {
	// Version is that of the index's format.
	Version int `json:"version"`
	// File is the name of its file of states in the folder, or empty if no layers were captured.
	File  string `json:"file,omitempty"`
	Suite string `json:"suite"`
	ID    string `json:"id"`
	// Turn and Sample count from 1.
	Turn     int    `json:"turn"`
	Sample   int    `json:"sample"`
	Category string `json:"category,omitempty"`
	// Tokens is the whole text: PromptLength tokens of prompt, then the answer.
	Tokens       []int32 `json:"token_ids"`
	PromptLength int     `json:"prompt_length"`
	// The file holds Rows tokens, starting at position Start.
	Start int `json:"start"`
	Rows  int `json:"rows"`
	// Text is the answer's. FinishReason, Seed and Temperature are those of a generated one.
	Text         string  `json:"text,omitempty"`
	FinishReason string  `json:"finish_reason,omitempty"`
	Seed         uint64  `json:"seed,omitempty"`
	Temperature  float64 `json:"temperature,omitempty"`
	// Bytes is the size of the file, or 0 if that was not noted.
	Bytes int64 `json:"bytes,omitempty"`
	// Key is a hash of all that decided Tokens, by which a later run finds the entry.
	Key string `json:"key"`
	// Source is the suite's row.
	Source json.RawMessage `json:"source,omitempty"`
}

// Entries yields the index of a capture folder, and stops at the first error.
func Entries(dir string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		path := filepath.Join(dir, "index.jsonl")
		for entry, err := range journal.Read[Entry](path) {
			if err == nil {
				err = journal.CheckVersion(path, entry.Version, 1)
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
	}
}
