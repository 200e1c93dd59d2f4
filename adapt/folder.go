package adapt

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/journal"
	"github.com/specdec/specdec/internal/ridge"
)

const (
	configFile, weightsFile = "config.json", "model.safetensors"
	trialFolder             = stateFile + ".trial"
	// The state file has a line of JSON and then the sums. It lasts until the drafter is measured.
	stateFile    = "adapt.state"
	stateVersion = 1
)

// A folder is Options.Out, locked against another run.
type folder struct {
	path string
	lock io.Closer
}

func claim(path string) (*folder, error) {
	f := &folder{path: path}
	err := f.checkContents()
	if err == nil {
		f.lock, err = journal.Lock(path)
	}
	return f, err
}

func (f *folder) join(name string) string { return filepath.Join(f.path, name) }

// checkContents refuses a folder that holds anything but the work of a run.
func (f *folder) checkContents() error {
	entries, err := os.ReadDir(f.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, finished := f.finished()
	begun := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == stateFile })
	foreign := slices.IndexFunc(entries, func(e fs.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), ".") && !strings.HasPrefix(e.Name(), stateFile)
	})
	if foreign >= 0 && !begun && !finished {
		return fmt.Errorf("%s already holds %s: choose a new or empty folder", f.path, entries[foreign].Name())
	}
	return nil
}

// finished returns the Record of the folder's drafter, if it has one. Its config is the last file to be written.
func (f *folder) finished() (adapted.Record, bool) {
	record, err := adapted.Read(f.path)
	return record, err == nil
}

// release drops the error, since the lock ends with the process anyway.
func (f *folder) release() { _ = f.lock.Close() }

// state is how far a run has come.
type state struct {
	Version int `json:"version"`
	// Setup is what must be the same for a run to go on, by a name for the user.
	Setup map[string]string `json:"setup"`
	Taps  []int             `json:"taps"`

	Prompts int       `json:"prompts"` // that have been used or skipped
	Skipped int       `json:"skipped"`
	Tokens  int       `json:"tokens"`
	Total   []float64 `json:"total"` // of the contexts in the sums
	HeldOut []text    `json:"held_out"`
}

func (f *folder) save(s state, sums *ridge.Sums) error {
	return journal.WriteFile(f.join(stateFile), func(w io.Writer) error {
		if err := json.NewEncoder(w).Encode(s); err != nil {
			return err
		}
		return sums.Save(w)
	})
}

// load replaces a new run's state and sums with the saved ones, and reports whether there were any.
func (f *folder) load(s *state, sums *ridge.Sums) (bool, error) {
	file, err := os.Open(f.join(stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	damaged := func(err error) error {
		return fmt.Errorf("%s is damaged (%w): delete it to start again", file.Name(), err)
	}
	r := bufio.NewReader(file)
	line, err := r.ReadBytes('\n')
	var saved state
	if err = cmp.Or(err, json.Unmarshal(line, &saved)); err != nil {
		return false, damaged(err)
	}
	if err := cmp.Or(journal.CheckVersion(file.Name(), saved.Version, stateVersion), f.checkSetup(saved.Setup, s.Setup)); err != nil {
		return false, err
	}
	if !slices.Equal(saved.Taps, s.Taps) || len(saved.Total) != len(s.Total) || slices.ContainsFunc(saved.HeldOut, text.senseless) {
		return false, damaged(errors.New("its sizes do not fit"))
	}
	if err := sums.Load(r); err != nil {
		return false, damaged(err)
	}
	*s = saved
	return true, nil
}

// weightsKey names the checksum of the model's files in a setup. Older folders have none.
const weightsKey = "set of weights"

func (f *folder) checkSetup(saved, now map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if saved[name] != now[name] && (name != weightsKey || saved[name] != "") {
			return fmt.Errorf("%s is from a run with another %s: choose a new folder, or delete this one", f.path, name)
		}
	}
	return nil
}

func (f *folder) write(m adapted.Map, d *donor) error {
	m.EmbeddingScale = d.Target.Info().EmbeddingScale
	config, err := m.Config(d.drafterFiles)
	if err == nil {
		err = journal.WriteFile(f.join(weightsFile), func(w io.Writer) error { return m.WriteWeights(w, d.drafterFiles, d.files) })
	}
	if err != nil {
		return err
	}
	return journal.WriteFile(f.join(configFile), func(w io.Writer) error {
		_, err := w.Write(append(config, '\n'))
		return err
	})
}
