package eval

import (
	"fmt"
	"slices"
)

// fewPrompts is the count below which bootstrap intervals run noticeably narrow.
const fewPrompts = 10

// summarise reads the results once, and keeps a few numbers for each prompt.
func summarise(s *store) (*Report, error) {
	report := &Report{Differences: []Difference{}, Skipped: []Skip{}, Notes: []string{}, setup: s.setup}
	if s.setup.Shard.Count > 1 {
		report.note("This is shard %v. Merge the shards for the whole suite's figures.", s.setup.Shard)
	}
	if slices.ContainsFunc(s.setup.Variants, func(v variant) bool { return v.Controller }) {
		report.note("Under the controller, counts depend on measured times and do not repeat exactly. " +
			"Each drafter runs alone, without the lookup that generate and serve add.")
	}
	if s.setup.Samples > 1 && s.setup.Temperature == 0 {
		report.note("Decoding is greedy, so a prompt's %d samples are all the same text.", s.setup.Samples)
	}
	report.noteStarts()
	for suite := range s.setup.Suites {
		tallies, err := report.tallySuite(s, suite)
		if err != nil {
			return nil, err
		}
		report.addRuns(tallies)
		report.noteSuite(suite)
	}
	return report, nil
}

func (r *Report) tallySuite(s *store, suite int) (tallies []tally, err error) {
	info := s.setup.Suites[suite]
	for _, v := range s.setup.Variants {
		tallies = append(tallies, tally{run: Run{Suite: info.Name, Draft: v.Draft, Setting: v.Setting}})
	}
	current := -1
	for u, result := range s.results(suite, &err) {
		if skip := result.Skipped; skip != nil && (len(r.Skipped) == 0 || r.Skipped[len(r.Skipped)-1] != *skip) {
			r.Skipped = append(r.Skipped, *skip)
		}
		if len(result.Answers) == 0 {
			continue
		}
		for i := range tallies {
			if u.prompt != current {
				tallies[i].startPrompt(info.Protocol.category(result.Answers[0].Category))
			}
			tallies[i].add(result.Answers, i)
		}
		current = u.prompt
	}
	return tallies, err
}

func (r *Report) addRuns(tallies []tally) {
	first, timed := len(r.Runs), r.timed()
	var earlier []estimates
	for i := range tallies {
		run, e := tallies[i].finish(timed)
		r.Runs = append(r.Runs, run)
		for j, baseline := range earlier {
			length := pair(e.length, baseline.length, minus)
			d := Difference{Run: first + i, Baseline: first + j, AcceptanceLength: length.value, Interval: length.interval()}
			if timed {
				speedup := pair(e.speedup, baseline.speedup, minus)
				d.Speedup, d.SpeedupInterval = speedup.value, speedup.interval()
			}
			r.Differences = append(r.Differences, d)
		}
		earlier = append(earlier, e)
	}
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Report) noteSuite(suite int) {
	info := r.setup.Suites[suite]
	runs, _ := r.suiteRuns(suite)
	name, run := printable(info.Name), runs[0]
	if info.Wrapper == mathWrapper || info.Wrapper == codeWrapper {
		r.note("%s: each prompt has the DFlash benchmark's wrapper for %s.", name, info.Kind)
	}
	for _, note := range info.Notes {
		r.note("%s: %s.", name, note)
	}
	if info.Protocol != "" && (info.MaxTokens != info.Protocol.maxTokens() || r.setup.Temperature != 0) {
		r.note("%s: the %s protocol is greedy with up to %d tokens, and this run is not.", name, info.Protocol, info.Protocol.maxTokens())
	}
	if run.Looping > 0 {
		r.note("%s: looping in %d of %s inflates acceptance.", name, run.Looping, count(run.Answers, "answer"))
	}
	for _, other := range runs {
		if other.Drafted > 500 && other.AcceptedPerRound < 0.05 {
			r.note("%s: %s is hardly ever right. Check the thinking mode, the chat template and that it is for this target.",
				name, printable(other.Draft))
		}
	}
	r.Notes = slices.Compact(r.Notes)
	if run.Prompts > 1 && run.Prompts < fewPrompts {
		r.note("%s: with only %d prompts, the intervals are too narrow.", name, run.Prompts)
	}
}

// best is the index in Runs of the suite's run with the greatest acceptance length.
func (r *Report) best(suite int) int {
	runs, first := r.suiteRuns(suite)
	best := first
	for i, run := range runs {
		if run.AcceptanceLength > r.Runs[best].AcceptanceLength {
			best = first + i
		}
	}
	return best
}

// gap is one run's acceptance length minus another's.
func (r *Report) gap(run, baseline int) (float64, *Interval) {
	for _, d := range r.Differences {
		switch {
		case d.Run == run && d.Baseline == baseline:
			return d.AcceptanceLength, d.Interval
		case d.Run == baseline && d.Baseline == run && d.Interval != nil:
			return 0 - d.AcceptanceLength, &Interval{0 - d.Interval.High, 0 - d.Interval.Low}
		}
	}
	return r.Runs[run].AcceptanceLength - r.Runs[baseline].AcceptanceLength, nil
}
