package eval

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/specdec/specdec/internal/journal"
	"github.com/specdec/specdec/internal/known"
)

// adopt joins the setup of saved results to the evaluation's. The suites and variants that only the saved one has
// come first, and stay in the report.
func (e *evaluation) adopt(saved *setup) error {
	if err := e.adoptDate(saved.Template); err != nil {
		return err
	}
	s := e.setup
	var found changes
	found.add("the mode", saved.Mode, s.Mode)
	found.model(saved.Model, s.Model)
	found.decoding(saved.decoding, s.decoding)
	if saved.Samples > s.Samples {
		found.add("the samples", saved.Samples, s.Samples)
	}
	found.add("the device", saved.Device, s.Device)
	found.add("the shard", saved.Shard.String(), s.Shard.String())
	e.adoptSuites(saved, &found)
	e.adoptVariants(saved, &found)
	if len(found) == 0 && len(s.Variants) > maxVariants {
		return invalid("with those in %s there would be %d runs, and the limit is %d", e.Out, len(s.Variants), maxVariants)
	}
	if s.Trace = s.Trace || saved.Trace; len(found) == 0 {
		e.noteUnchecked(e.Out, saved.Model)
	}
	return found.refusal(e.Out, "results")
}

func (e *evaluation) adoptSuites(saved *setup, found *changes) {
	var others []suiteInfo
	for n := range saved.Suites {
		old := &saved.Suites[n]
		i := e.setup.indexOfSuite(*old)
		if i < 0 {
			others = append(others, *old)
			continue
		}
		found.answering(*old, e.setup.Suites[i])
		found.prompts(old, e.setup.Suites[i], e.sections[i])
	}
	e.setup.Suites, e.sections = append(others, e.setup.Suites...), append(make([]*Suite, len(others)), e.sections...)
	if s := e.setup; len(others) > 0 { // These describe the first suite.
		s.Sampling, s.Temperature, s.TopK, s.TopP, s.MinP = others[0].Sampling, others[0].Temperature, saved.TopK, saved.TopP, saved.MinP
	}
}

// prompts names the saved prompts that a suite has lost or changed. It gives old its list of prompts if it has none.
func (c *changes) prompts(old *suiteInfo, now suiteInfo, suite *Suite) {
	if old.Prompts > now.Prompts {
		c.add("the number of prompts in "+old.Name, old.Prompts, now.Prompts)
		return
	}
	if old.prompts == nil { // The first release kept only the hash, and could only take a suite's first prompts.
		if !c.texts(*old, now, suite.hashOf(suite.Prompts[:old.Prompts])) {
			old.prompts = now.prompts[:old.Prompts]
		}
		return
	}
	places := placesOf(now.prompts)
	var lost, changed []string
	for _, p := range old.prompts {
		if i, ok := places[p.ID]; !ok {
			lost = append(lost, p.ID)
		} else if now.prompts[i] != p {
			changed = append(changed, p.ID)
		}
	}
	if lost != nil {
		c.note(fmt.Sprintf("the prompts of %s (it no longer has %s)", old.Name, some(lost)))
	}
	if changed != nil && !c.add("the wrapper of "+old.Name, old.Wrapper, now.Wrapper) {
		c.note(fmt.Sprintf("the prompts of %s (the text or category has changed in %s%s)", old.Name, some(changed), newNotes(*old, now)))
	}
}

func placesOf(prompts []promptRef) map[string]int {
	places := make(map[string]int, len(prompts))
	for i, p := range prompts {
		places[p.ID] = i
	}
	return places
}

func (e *evaluation) adoptVariants(saved *setup, found *changes) {
	s, remembers := e.setup, func(v variant) bool { return v.Start != "" }
	if !slices.ContainsFunc(s.Variants, remembers) {
		s.WarmUp, s.Rehearsed = saved.WarmUp, saved.Rehearsed
	} else if slices.ContainsFunc(saved.Variants, remembers) {
		found.warmUp(saved.WarmUp, s.WarmUp)
	}
	var others []variant
	for _, old := range saved.Variants {
		if s.indexOf(old) < 0 {
			others = append(others, old)
		}
		if i := slices.IndexFunc(s.Variants, func(v variant) bool { return v.Draft == old.Draft }); i >= 0 {
			found.variant(old, s.Variants[i])
		}
	}
	s.Variants = append(others, s.Variants...)
}

// canRun refuses work on a suite or variant that only the saved results know.
func (e *evaluation) canRun(u unit, lacks []int) error {
	const refusal = "%s also holds %s, which would be left without some results. Give it too, or write to another folder"
	if e.sections[u.suite] == nil {
		return fmt.Errorf(refusal, e.Out, "the suite "+printable(e.setup.title(u.suite)))
	}
	for _, i := range lacks {
		if v := e.setup.Variants[i]; !slices.ContainsFunc(e.contenders, func(c contender) bool { return slices.Contains(c.variants, v) }) {
			err := fmt.Errorf(refusal, e.Out, "the run "+printable(v.label()))
			if v.Draft == known.FirstBundledDrafter {
				err = fmt.Errorf("%w. That drafter is no longer bundled: copy the first release's cmd/specdec/bundled to a folder of that name, and give it as a drafter", err)
			}
			return err
		}
	}
	return nil
}

// sameShape reports whether results saved under one setup have the same numbers and runs under another.
func sameShape(a, b *setup) bool {
	sameSuite := func(x, y suiteInfo) bool {
		return x.Name == y.Name && x.Temperature == y.Temperature && x.Hash == y.Hash
	}
	return a.Samples == b.Samples && slices.EqualFunc(a.Suites, b.Suites, sameSuite) && slices.Equal(labels(a.Variants), labels(b.Variants))
}

// nextSuffix marks the files of a store that is growing. Once the setup's exists, both are complete.
const nextSuffix = ".next"

// grow rewrites saved results for the store's setup, with a gap for each run that they lack.
func (s *store) grow(dir string, saved *setup, canRun func(unit, []int) error) error {
	old, err := openStore(dir, saved)
	if err != nil {
		return err
	}
	folder := filepath.Join(dir, storeFolder)
	err = journal.WriteFile(filepath.Join(folder, resultsFile+nextSuffix), func(w io.Writer) error { return s.copyResults(w, old, canRun) })
	if err = errors.Join(err, old.close()); err != nil {
		return err
	}
	grown := *s.setup
	grown.provenance = saved.provenance
	if err := grown.save(filepath.Join(folder, setupFile+nextSuffix)); err != nil {
		return err
	}
	return finishGrowing(folder)
}

// finishGrowing puts the new files in place, or drops them if a kill left them incomplete.
func finishGrowing(folder string) error {
	results, setup := filepath.Join(folder, resultsFile), filepath.Join(folder, setupFile)
	if !hasContent(setup + nextSuffix) {
		return os.RemoveAll(results + nextSuffix)
	}
	if err := os.Rename(results+nextSuffix, results); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(setup+nextSuffix, setup)
}

func (s *store) copyResults(w io.Writer, old *store, canRun func(unit, []int) error) error {
	places, encoder := old.placesUnder(s.setup), journal.NewEncoder(w)
	for _, u := range s.setup.units() {
		lacks := span(0, len(s.setup.Variants))
		if place, ok := places[unit{0, u.suite, u.prompt, u.sample}]; ok {
			delete(places, unit{0, u.suite, u.prompt, u.sample})
			r, err := old.log.At(place)
			if err != nil {
				return err
			}
			r.renumber(u, old.setup, s.setup)
			if err := encoder.Encode(r); err != nil {
				return err
			}
			lacks = r.lacks(s.setup)
		}
		if len(lacks) > 0 {
			if err := canRun(u, lacks); err != nil {
				return err
			}
		}
	}
	if len(places) > 0 {
		return fmt.Errorf("with these prompts, %s would move to other shards. Merge the shards, and let the whole evaluation grow", count(len(places), "saved result"))
	}
	return nil
}

// placesUnder has the places of the results by their suite, prompt and sample in a grown setup.
func (s *store) placesUnder(grown *setup) map[unit]journal.Place {
	suites, prompts := make([]int, len(s.setup.Suites)), make([]map[string]int, len(s.setup.Suites))
	for i, info := range s.setup.Suites {
		suites[i] = grown.indexOfSuite(info)
		prompts[i] = placesOf(grown.Suites[suites[i]].prompts)
	}
	places := map[unit]journal.Place{}
	for _, u := range s.setup.units() {
		moved := unit{0, suites[u.suite], u.prompt, u.sample}
		if list := s.setup.Suites[u.suite].prompts; list != nil {
			moved.prompt = prompts[u.suite][list[u.prompt].ID]
		}
		if place, ok := s.places[u.index]; ok {
			places[moved] = place
		}
	}
	return places
}

func (r *result) renumber(u unit, from, to *setup) {
	r.Unit = u.index
	for i := range r.Answers {
		runs := make([]rounds, len(to.Variants))
		for n, run := range r.Answers[i].Runs {
			runs[to.indexOf(from.Variants[n])] = run
		}
		r.Answers[i].Runs = runs
	}
}

// follow continues the provenance of saved results. A command that adds nothing to them leaves it as it was.
func (p *provenance) follow(saved provenance, adds bool) {
	if !adds && saved.Software != "" || p.Software == saved.Software && p.Command == saved.Command {
		*p = saved
	} else if p.Earlier = saved.Earlier; saved.Software != "" {
		p.Earlier = append(slices.Clip(p.Earlier), saved.line())
	}
}

func (p *provenance) line() string {
	return fmt.Sprintf("%s (version %s)", cmp.Or(p.Command, "a Go program"), p.Software)
}
