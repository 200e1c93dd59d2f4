package adapted

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/specdec/specdec/internal/journal"
)

// An entry of the index is a file in the user's cache folder, named after the target's digest.
type entry struct {
	Version int    `json:"version"`
	Folder  string `json:"folder"`
}

func entryPath(digest string) (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "specdec", "adapted", digest+".json"), err
}

// Remember notes a drafter's folder for its target, unless one that was fitted on more tokens is still there.
func Remember(record Record, folder string) error {
	if earlier, _ := Find(record.TargetDigest); earlier != "" { // An entry that is broken is simply replaced.
		if other, err := Read(earlier); err == nil && other.Tokens > record.Tokens {
			return fmt.Errorf("%s was fitted on more tokens", earlier)
		}
	}
	path, err := entryPath(record.TargetDigest)
	if err != nil {
		return err
	}
	if folder, err = filepath.Abs(folder); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return journal.WriteJSON(path, entry{Version, folder})
}

// Find returns the folder that was remembered for a target, or "". It fails if that holds no drafter for it any more.
func Find(digest string) (string, error) {
	path, err := entryPath(digest)
	if err != nil || digest == "" {
		return "", nil
	}
	var e entry
	err = journal.ReadJSON(path, Version, &e)
	if os.IsNotExist(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	m, err := Read(e.Folder)
	if err != nil || m.TargetDigest != digest {
		return "", fmt.Errorf("%s no longer holds the drafter that was adapted to this model (delete %s to forget it)", e.Folder, path)
	}
	return e.Folder, nil
}

// Read returns the Record of an adapted drafter's folder.
func Read(folder string) (Record, error) {
	text, err := os.ReadFile(filepath.Join(folder, "config.json"))
	if err != nil {
		return Record{}, err
	}
	record := RecordOf(text)
	return record, record.Check()
}

// RecordOf returns the Record in a config.json, or the zero one.
func RecordOf(config []byte) Record {
	var c struct {
		Record Record `json:"specdec_adapted"`
	}
	_ = json.Unmarshal(config, &c) // Loading a drafter names any fault in its config.
	return c.Record
}
