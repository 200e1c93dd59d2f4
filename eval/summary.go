package eval

import "slices"

// summarise reads the results once, and keeps a few numbers for each prompt.
func summarise(s *store) (*Report, error) {
	report := &Report{Differences: []Difference{}, Skipped: []Skip{}, Notes: []string{}, setup: s.setup}
	report.noteSetup()
	for suite := range s.setup.Suites {
		tallies, err := report.tallySuite(s, suite)
		if err != nil {
			return nil, err
		}
		report.addRuns(tallies)
		report.addCategories(suite, tallies)
		report.noteSuite(suite)
	}
	return report, nil
}

func (r *Report) tallySuite(s *store, suite int) (tallies []tally, err error) {
	info := s.setup.Suites[suite]
	for _, v := range s.setup.Variants {
		t := tally{run: Run{Suite: info.Name, Temperature: info.Temperature, Draft: v.Draft, Setting: v.Setting, Drafting: v.Drafting}}
		if s.setup.traces(v) {
			t.failures = newFailureTally()
		}
		tallies = append(tallies, t)
	}
	current := -1
	for u, result := range s.results(suite, &err) {
		if skip := result.Skipped; skip != nil && !slices.Contains(r.Skipped, *skip) {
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
	first := len(r.Runs)
	var earlier []estimates
	for i := range tallies {
		run, e := tallies[i].finish(r.timed())
		r.Runs = append(r.Runs, run)
		for j, baseline := range earlier {
			r.Differences = append(r.Differences, r.difference(first+i, first+j, e, baseline))
		}
		earlier = append(earlier, e)
	}
}

func (r *Report) difference(run, baseline int, of, from estimates) Difference {
	length := pair(of.length, from.length, minus)
	d := Difference{Run: run, Baseline: baseline, AcceptanceLength: length.value, Interval: length.interval()}
	if r.timed() {
		speedup := pair(of.speedup, from.speedup, minus)
		d.Speedup, d.SpeedupInterval = speedup.value, speedup.interval()
	}
	return d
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

// gap is one run's figures minus another's.
func (r *Report) gap(run, baseline int) Difference {
	negated := func(i *Interval) *Interval {
		if i == nil {
			return nil
		}
		return &Interval{0 - i.High, 0 - i.Low}
	}
	for _, d := range r.Differences {
		switch {
		case d.Run == run && d.Baseline == baseline:
			return d
		case d.Run == baseline && d.Baseline == run:
			return Difference{run, baseline, 0 - d.AcceptanceLength, negated(d.Interval), 0 - d.Speedup, negated(d.SpeedupInterval)}
		}
	}
	return Difference{Run: run, Baseline: baseline}
}
