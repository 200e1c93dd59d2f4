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
	// gaps has the variants that a unit's result lacks, if any. A later line then takes its place.
	gaps map[int][]int
	lock io.Closer // nil if it is only read
}

// A savedSetup is the layout of setup.json.
type savedSetup struct {
	setup
	// Prompts has a list for each suite.
	Prompts [][]promptRef `json:"prompts"`
}

func (s *setup) save(path string) error {
	saved := savedSetup{setup: *s}
	saved.Version = storeVersion
	for _, suite := range s.Suites {
		saved.Prompts = append(saved.Prompts, suite.prompts)
	}
	return journal.WriteJSON(path, saved)
}

func readSetup(dir string) (*setup, error) {
	var saved savedSetup
	if err := journal.ReadJSON(filepath.Join(dir, storeFolder, setupFile), storeVersion, &saved); err != nil {
		return nil, err
	}
	for i := range min(len(saved.Prompts), len(saved.Suites)) {
		if len(saved.Prompts[i]) == saved.Suites[i].Prompts {
			saved.Suites[i].prompts = saved.Prompts[i]
		}
	}
	saved.upgrade(saved.Suites)
	saved.Version = formatVersion
	return &saved.setup, nil
}

// A claimant is who writes to a store.
type claimant interface {
	// adopt refuses the setup of saved results, or makes the claimant's own hold it.
	adopt(saved *setup) error
	// canRun refuses a unit that it cannot give those variants' results.
	canRun(u unit, lacks []int) error
}

func newStore(s *setup) *store {
	return &store{setup: s, places: map[int]journal.Place{}, gaps: map[int][]int{}}
}

// resumeStore opens the store in an evaluation's folder, or starts one.
func resumeStore(dir string, wanted *setup, c claimant) (_ *store, err error) {
	s := newStore(wanted)
	if s.lock, err = journal.Lock(filepath.Join(dir, storeFolder)); err != nil {
		return nil, err
	}
	if err = s.claim(dir, c); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *store) claim(dir string, c claimant) error {
	folder := filepath.Join(dir, storeFolder)
	if err := finishGrowing(folder); err != nil {
		return err
	}
	saved, err := s.takeOver(dir, c)
	if err != nil {
		return err
	}
	if s.log, err = journal.Resume(filepath.Join(folder, resultsFile), s.index); err != nil {
		return err
	}
	missing := s.missing()
	for _, u := range missing {
		if err := c.canRun(u, s.lacks(u)); err != nil {
			return err
		}
	}
	if saved != nil {
		s.setup.follow(saved.provenance, len(missing) > 0)
	}
	if saved != nil && saved.Software == "" {
		if err := setAside(dir); err != nil {
			return err
		}
	}
	return s.setup.save(filepath.Join(folder, setupFile))
}

// takeOver fits any saved results to the store's setup, and returns the one that they had.
func (s *store) takeOver(dir string, c claimant) (*setup, error) {
	if hasContent(filepath.Join(dir, storeFolder, resultsFile)) {
		saved, err := readSetup(dir)
		if err == nil {
			err = c.adopt(saved)
		}
		if err == nil && !sameShape(saved, s.setup) {
			err = s.grow(dir, saved, c.canRun)
		}
		return saved, err
	}
	// An empty shard has reports and no results, but it has its setup.
	for _, name := range slices.Concat(firstOutputs, laterOutputs) {
		if hasContent(filepath.Join(dir, name)) && (!hasContent(filepath.Join(dir, storeFolder, setupFile)) || len(s.setup.units()) > 0) {
			return nil, fmt.Errorf("%s holds %s but not the results behind it; write to another folder, or move that file", dir, name)
		}
	}
	return nil, nil
}

// setAside keeps a user's own files in a folder of the first release, which wrote none of those names.
func setAside(dir string) error {
	for _, name := range laterOutputs {
		if path := filepath.Join(dir, name); hasContent(path) {
			if err := os.Rename(path, filepath.Join(dir, "earlier-"+name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func hasContent(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// SavedDrafters names the drafters of the results in a folder of format version 1. It names none for a folder without
// readable results, or for a later one, whose evaluation was made to grow by whichever drafters it is given.
func SavedDrafters(dir string) (names []string) {
	var saved setup
	err := journal.ReadJSON(filepath.Join(dir, storeFolder, setupFile), 1, &saved)
	if err != nil || !hasContent(filepath.Join(dir, storeFolder, resultsFile)) {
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
func readStore(dir string) (s *store, err error) {
	if hasContent(filepath.Join(dir, storeFolder, setupFile+nextSuffix)) {
		return nil, fmt.Errorf("the evaluation in %s is not finished; run its command again", dir)
	}
	saved, err := readSetup(dir)
	if err == nil {
		s, err = openStore(dir, saved)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s holds no evaluation: %w", dir, err)
	}
	return s, err
}

func openStore(dir string, saved *setup) (s *store, err error) {
	s = newStore(saved)
	s.log, err = journal.Open(filepath.Join(dir, storeFolder, resultsFile), s.index)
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
	s.list(line.Value, line.Place)
	return nil
}

func (s *store) list(r result, place journal.Place) {
	s.places[r.Unit] = place
	if s.gaps[r.Unit] = r.lacks(s.setup); s.gaps[r.Unit] == nil {
		delete(s.gaps, r.Unit)
	}
}

// has reports whether a unit has its whole result.
func (s *store) has(unit int) bool {
	_, ok := s.places[unit]
	return ok && s.gaps[unit] == nil
}

// done counts the units that have their whole result.
func (s *store) done() int { return len(s.places) - len(s.gaps) }

// lacks lists the variants that have still to run on a unit.
func (s *store) lacks(u unit) []int {
	if _, begun := s.places[u.index]; begun {
		return s.gaps[u.index]
	}
	return span(0, len(s.setup.Variants))
}

func (s *store) add(r result) error {
	place, err := s.log.Append(r)
	if err != nil {
		return fmt.Errorf("saving a result: %w", err)
	}
	s.list(r, place)
	return nil
}

// missing lists the units that have no whole result yet.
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

// answers yields every answer in order, after the index of its suite. If one cannot be read, it sets *failed and stops.
func (s *store) answers(failed *error) iter.Seq2[int, answer] {
	return func(yield func(int, answer) bool) {
		for suite := range s.setup.Suites {
			for _, r := range s.results(suite, failed) {
				if slices.ContainsFunc(r.Answers, func(a answer) bool { return !yield(suite, a) }) {
					return
				}
			}
		}
	}
}

func (s *store) close() (err error) {
	if s.log != nil {
		err = s.log.Close()
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}
