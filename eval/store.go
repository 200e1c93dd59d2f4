package eval

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/journal"
)

// The saved results lie in this folder of an evaluation's.
const (
	storeFolder = "results"
	setupFile   = "setup.json"
	resultsFile = "results.jsonl"
)

// A store keeps results as they come, so that a run can resume. Only their places stay in memory.
type store struct {
	setup  *setup
	log    *journal.Log[result]
	places map[int]journal.Place // by unit
	lock   io.Closer             // nil if it is only read
}

// resumeStore opens the store in an evaluation's folder, or starts one.
func resumeStore(dir string, wanted *setup) (_ *store, err error) {
	folder := filepath.Join(dir, storeFolder)
	s := &store{setup: wanted, places: map[int]journal.Place{}}
	if s.lock, err = journal.Lock(folder); err != nil {
		return nil, err
	}
	if err = s.claim(dir); err == nil {
		s.log, err = journal.Resume(filepath.Join(folder, resultsFile), s.index)
	}
	if err != nil {
		return nil, errors.Join(err, s.lock.Close())
	}
	return s, nil
}

// claim writes the setup, unless the folder holds results of another.
func (s *store) claim(dir string) error {
	path := filepath.Join(dir, storeFolder, setupFile)
	if hasContent(filepath.Join(dir, storeFolder, resultsFile)) {
		var saved setup
		if err := journal.ReadJSON(path, formatVersion, &saved); err != nil {
			return err
		}
		found := changes(saved.changes(s.setup))
		found.add("the device", saved.Device, s.setup.Device)
		found.add("the shard", saved.Shard.String(), s.setup.Shard.String())
		return found.refusal(dir, "results")
	}
	// An empty shard has reports and no results, but it has its setup.
	for _, name := range []string{reportFile, answersFile, csvFile, htmlFile} {
		if hasContent(filepath.Join(dir, name)) && (!hasContent(path) || len(s.setup.units()) > 0) {
			return fmt.Errorf("%s holds %s but not the results behind it; write to another folder, or move that file", dir, name)
		}
	}
	return journal.WriteJSON(path, s.setup)
}

func (c changes) refusal(dir, contents string) error {
	if len(c) == 0 {
		return nil
	}
	return fmt.Errorf("%s holds %s of a run that differs in %s. Write to another folder, or delete this one to start again",
		dir, contents, strings.Join(c, "; "))
}

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// SavedDrafters names the drafters of the results in an evaluation's folder, or none if it has no readable results.
func SavedDrafters(dir string) (names []string) {
	var saved setup
	if !hasContent(filepath.Join(dir, storeFolder, resultsFile)) || journal.ReadJSON(filepath.Join(dir, storeFolder, setupFile), formatVersion, &saved) != nil {
		return nil
	}
	for _, v := range saved.Variants {
		if v != plain && !slices.Contains(names, v.Draft) {
			names = append(names, v.Draft)
		}
	}
	return names
}

// readStore opens the store in an evaluation's folder for reading.
func readStore(dir string) (*store, error) {
	s := &store{setup: &setup{}, places: map[int]journal.Place{}}
	err := journal.ReadJSON(filepath.Join(dir, storeFolder, setupFile), formatVersion, s.setup)
	if err == nil {
		s.log, err = journal.Open(filepath.Join(dir, storeFolder, resultsFile), s.index)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no evaluation: %w", dir, err)
	}
	return s, err
}

func (s *store) index(line journal.Line[result]) error {
	if s.has(line.Value.Unit) {
		return errors.New("it repeats an earlier result; join shards with merge, not by joining their files")
	}
	for _, a := range line.Value.Answers {
		if err := a.check(s.setup); err != nil || len(a.Pieces) != len(a.Tokens) {
			return errors.New("its counts do not fit its tokens; delete the line to run that prompt again")
		}
	}
	s.places[line.Value.Unit] = line.Place
	return nil
}

func (s *store) has(unit int) bool {
	_, ok := s.places[unit]
	return ok
}

func (s *store) add(r result) error {
	place, err := s.log.Append(r)
	if err != nil {
		return fmt.Errorf("saving a result: %w", err)
	}
	s.places[r.Unit] = place
	return nil
}

// missing lists the units that have no result yet.
func (s *store) missing() []unit {
	var left []unit
	for _, u := range s.setup.units() {
		if !s.has(u.index) {
			left = append(left, u)
		}
	}
	return left
}

// results yields a suite's results in order. If one cannot be read, it sets *failed and stops.
func (s *store) results(suite int, failed *error) iter.Seq2[unit, result] {
	return func(yield func(unit, result) bool) {
		for _, u := range s.setup.units() {
			if u.suite != suite || !s.has(u.index) {
				continue
			}
			r, err := s.log.At(s.places[u.index])
			if err != nil {
				*failed = err
			}
			if err != nil || !yield(u, r) {
				return
			}
		}
	}
}

func (s *store) close() error {
	err := s.log.Close()
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}
