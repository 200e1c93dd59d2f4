package eval

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/specdec/specdec/eval/internal/rows"
)

// lookAheadBytes is how much is read past a limit, to find the categories that it leaves out.
const lookAheadBytes = 16 << 20

// A selection keeps the prompts that SuiteOptions ask for, out of a stream.
type selection struct {
	SuiteOptions
	kept []Prompt
	// drawn has each category's prompts of least rank, in that order.
	drawn map[string][]rankedPrompt
	// sizes counts the rows of each category, kept or not.
	sizes                     map[string]int
	added, bytes, passedBytes int
	// cut is whether the file was not read to its end.
	cut bool
}

type rankedPrompt struct {
	Prompt
	// rank is as good as random, and depends on no other prompt. place is its number in the file.
	rank  string
	place int
}

// full reports whether no further prompt can be kept.
func (s *selection) full() bool {
	return s.Protocol != DFlash && s.PerCategory == 0 && s.Limit > 0 && len(s.kept) >= s.Limit
}

func (s *selection) add(p Prompt) error {
	if s.sizes == nil {
		s.sizes, s.drawn = map[string]int{}, map[string][]rankedPrompt{}
	}
	category := s.Protocol.category(p.Category)
	s.sizes[category]++
	s.added, s.bytes = s.added+1, s.bytes+len(p.Source)
	if s.PerCategory == 0 {
		s.kept = append(s.kept, p)
	} else {
		ranked, drawn := rankedPrompt{p, hashOf(p.ID, p.Turns[0]), s.added}, s.drawn[category]
		i, _ := slices.BinarySearchFunc(drawn, ranked, func(a, b rankedPrompt) int { return cmp.Compare(a.rank, b.rank) })
		if drawn = slices.Insert(drawn, i, ranked); len(drawn) > s.PerCategory {
			s.bytes, drawn = s.bytes-len(drawn[s.PerCategory].Source), drawn[:s.PerCategory]
		}
		s.drawn[category] = drawn
	}
	switch _, unnamed := s.sizes[""]; {
	case s.bytes > rows.MaxBytes:
		return errTooMuch
	case s.full() && unnamed && len(s.sizes) == 1:
		return errEnough
	}
	return nil
}

// pass counts a row that comes after the limit.
func (s *selection) pass(category string, size int) error {
	s.sizes[s.Protocol.category(category)]++
	if s.passedBytes += size; s.passedBytes > lookAheadBytes {
		return errEnough
	}
	return nil
}

// finish gives a suite its prompts, and notes on what was left out.
func (s *selection) finish(suite *Suite) {
	limit := s.Limit
	switch {
	case s.PerCategory > 0:
		s.gather(suite)
	case s.Protocol == DFlash:
		s.kept = dflashSplit(suite.kind, s.kept)
		if limit = cmp.Or(limit, dflashRows); len(s.kept) > limit {
			pythonShuffle(s.kept)
		}
	}
	if suite.Prompts = s.kept; limit > 0 && len(s.kept) > limit {
		suite.Prompts = slices.Clone(s.kept[:limit])
	}
	for _, p := range suite.Prompts {
		delete(s.sizes, s.Protocol.category(p.Category))
	}
	if delete(s.sizes, ""); len(s.sizes) > 0 {
		least := map[bool]string{true: "at least "}[s.cut]
		suite.Notes = append(suite.Notes, fmt.Sprintf("the limit of %d leaves out %s%d of its categories whole (%s); --per-category N takes some of each",
			limit, least, len(s.sizes), some(slices.Sorted(maps.Keys(s.sizes)))))
	}
}

// gather keeps what was drawn, in the file's order.
func (s *selection) gather(suite *Suite) {
	all := slices.Concat(slices.Collect(maps.Values(s.drawn))...)
	slices.SortFunc(all, func(a, b rankedPrompt) int { return a.place - b.place })
	for _, p := range all {
		s.kept = append(s.kept, p.Prompt)
	}
	var short []string
	for _, category := range slices.Sorted(maps.Keys(s.sizes)) {
		if s.sizes[category] < s.PerCategory {
			short = append(short, fmt.Sprintf("%s has %d", cmp.Or(category, noCategory), s.sizes[category]))
		}
	}
	if _, unnamed := s.sizes[""]; unnamed && len(s.sizes) == 1 {
		suite.Notes = append(suite.Notes, fmt.Sprintf("it has no categories, so %s came from the whole", count(len(all), "prompt")))
	} else if len(short) > 0 {
		suite.Notes = append(suite.Notes, fmt.Sprintf("some categories have fewer than %d prompts (%s)", s.PerCategory, some(short)))
	}
}

// Subset returns the suite with only the prompts that the options' PerCategory, Limit and Protocol pick.
func (s Suite) Subset(options SuiteOptions) (Suite, error) {
	if err := options.check(); err != nil {
		return Suite{}, err
	}
	if err := s.check(); err != nil {
		return Suite{}, err
	}
	chosen := selection{SuiteOptions: options}
	for _, p := range s.Prompts {
		_ = chosen.add(p) // They are in memory already, and finish applies the limit.
	}
	s.Notes = slices.Clone(s.Notes)
	chosen.finish(&s)
	return s, nil
}
