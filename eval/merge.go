package eval

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Merge joins the folders of every shard of an evaluation, in any order, and writes the whole one to out.
// A shard that is missing, doubled, unfinished or run with other options is an error.
func Merge(out string, dirs ...string) (_ *Report, err error) {
	if out == "" || len(dirs) == 0 {
		return nil, invalid("a merge needs a folder to write to and the shards' folders")
	}
	var shards []*store
	defer func() {
		for _, shard := range shards {
			err = errors.Join(err, shard.close())
		}
	}()
	for _, dir := range dirs {
		shard, err := readStore(dir)
		if err != nil {
			return nil, err
		}
		shards = append(shards, shard)
	}
	if err := checkShards(dirs, shards); err != nil {
		return nil, err
	}
	m := merger{out, wholeSetup(shards)}
	whole, err := resumeStore(out, m.whole, m)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, whole.close()) }()
	if err := whole.fill(shards); err != nil {
		return nil, fmt.Errorf("merging into %s: %w", out, err)
	}
	return writeReports(out, whole)
}

// A merger writes only to a folder that is empty or has the same evaluation.
type merger struct {
	out   string
	whole *setup
}

func (m merger) adopt(saved *setup) error {
	found := saved.changes(m.whole)
	found.add("the trace", saved.Trace, m.whole.Trace)
	found.add("the device", saved.Device, m.whole.Device)
	found.add("the shard", saved.Shard.String(), m.whole.Shard.String())
	if saved.Software != "" {
		m.whole.provenance = saved.provenance
	}
	return found.refusal(m.out, "results")
}

func (merger) canRun(unit, []int) error { return nil }

func checkShards(dirs []string, shards []*store) error {
	first := shards[0].setup
	holders := map[int]string{}
	for i, shard := range shards {
		share := shard.setup.Shard
		found := first.changes(shard.setup)
		found.add("the trace", first.Trace, shard.setup.Trace)
		if found.add("the number of shards", first.Shard.Count, share.Count); len(found) > 0 {
			return fmt.Errorf("%s and %s are not shards of one evaluation: they differ in %s", dirs[0], dirs[i], strings.Join(found, "; "))
		}
		if holder, doubled := holders[share.Index]; doubled {
			return fmt.Errorf("shard %v is given twice, as %s and %s", share, holder, dirs[i])
		}
		holders[share.Index] = dirs[i]
		if left := len(shard.missing()); left > 0 {
			return fmt.Errorf("shard %v in %s lacks %s; run its command again", share, dirs[i], count(left, "result"))
		}
	}
	var missing []string
	for index := 1; index <= first.Shard.Count && len(missing) < 20; index++ {
		if _, ok := holders[index]; !ok {
			missing = append(missing, Shard{index, first.Shard.Count}.String())
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("missing %s: %s", count(first.Shard.Count-len(holders), "shard"), strings.Join(missing, ", "))
	}
	return nil
}

// wholeSetup allows unlike machines, since each prompt's runs shared one, and names them all.
func wholeSetup(shards []*store) *setup {
	shards = slices.SortedFunc(slices.Values(shards), func(a, b *store) int { return a.setup.Shard.Index - b.setup.Shard.Index })
	whole := *shards[0].setup
	whole.Software, whole.Earlier = cmp.Or(whole.Software, softwareVersion()), nil
	var devices []string
	for _, shard := range shards {
		devices = append(devices, shard.setup.Device)
		for _, line := range append(slices.Clip(shard.setup.Earlier), shard.setup.line()) {
			if shard.setup.Software != "" && line != whole.line() && !slices.Contains(whole.Earlier, line) {
				whole.Earlier = append(whole.Earlier, line)
			}
		}
	}
	slices.Sort(devices)
	whole.Shard, whole.Device = Shard{}, strings.Join(slices.Compact(devices), " and ")
	return &whole
}

// fill adds the results that an interrupted merge has not yet copied.
func (s *store) fill(shards []*store) error {
	var failed error
	for _, shard := range shards {
		for suite := range s.setup.Suites {
			for _, r := range shard.results(suite, &failed) {
				if err := s.addOnce(r); err != nil {
					return err
				}
			}
		}
	}
	return failed
}

func (s *store) addOnce(r result) error {
	if !s.has(r.Unit) {
		return s.add(r)
	}
	earlier, err := s.log.At(s.places[r.Unit])
	if err == nil && !reflect.DeepEqual(earlier, r) {
		err = errors.New("it holds other results than the shards do; write to another folder, or delete this one")
	}
	return err
}
