package eval

import "cmp"

// figures are one prompt's parts of the figures that have intervals.
type figures struct {
	category                    string
	length, perPrompt, speedups ratio
}

// A tally adds up one Run, answer by answer.
type tally struct {
	run      Run
	prompts  []figures
	failures *failureTally // nil unless the run is traced

	withoutLoops, tokensPerRound ratio
	plain, spent                 times
	// The benchmarks' own averages, as plain over speculative for times and the reverse for rates.
	tokenTimes, rates ratio
}

func (t *tally) startPrompt(category string) {
	t.prompts = append(t.prompts, figures{category: category})
}

// add counts one sample of the current prompt, for the variant with that index.
func (t *tally) add(answers []answer, variant int) {
	var plainRate, rate ratio
	for _, a := range answers {
		r := a.Runs[variant]
		t.count(a, r)
		if t.failures != nil {
			t.failures.add(&a, r.Trace)
		}
		if r.Times == nil {
			continue
		}
		a.Plain = cmp.Or(r.Plain, a.Plain)
		tokens := float64(len(a.Tokens))
		t.plain.add(a.Plain)
		t.spent.add(r.Times)
		t.prompts[len(t.prompts)-1].speedups.add(a.Plain.Decode, r.Times.Decode)
		t.tokenTimes.add(a.Plain.Decode/tokens, r.Times.Decode/tokens)
		plainRate.add(tokens, a.Plain.FirstToken+a.Plain.Decode)
		rate.add(tokens, r.Times.FirstToken+r.Times.Decode)
	}
	t.rates.add(rate.or(0), plainRate.or(0))
}

func (t *tally) count(a answer, r rounds) {
	run := &t.run
	run.Answers++
	run.Tokens += len(a.Tokens)
	run.Rounds += len(r.Accepted)
	for i, accepted := range r.Accepted {
		run.Accepted += accepted
		run.Drafted += r.Drafted[i]
		run.RoundsWithDraft += min(r.Drafted[i], 1)
		for len(run.Histogram) <= accepted {
			run.Histogram = append(run.Histogram, 0)
		}
		run.Histogram[accepted]++
	}
	decoded, passes := float64(len(a.Tokens)-1), float64(len(r.Accepted))
	prompt := &t.prompts[len(t.prompts)-1]
	prompt.length.add(decoded, passes)
	if passes > 0 {
		prompt.perPrompt.add(decoded/passes, 1)
		t.tokensPerRound.add((decoded+1)/passes, 1)
	}
	if a.Looping {
		run.Looping++
	} else {
		t.withoutLoops.add(decoded, passes)
	}
}

// estimates are a Run's figures that differences are taken of.
type estimates struct{ length, speedup estimate }

func estimateAll(prompts []figures) (e estimates, perPrompt estimate) {
	of := func(part func(figures) ratio) estimate {
		parts := make([]ratio, len(prompts))
		for i, p := range prompts {
			parts[i] = part(p)
		}
		return bootstrap(parts)
	}
	e.length = of(func(p figures) ratio { return p.length })
	e.speedup = of(func(p figures) ratio { return p.speedups })
	return e, of(func(p figures) ratio { return p.perPrompt })
}

func (t *tally) finish(timed bool) (Run, estimates) {
	run := t.run
	e, perPrompt := estimateAll(t.prompts)
	run.Prompts = len(t.prompts)
	run.AcceptanceLength, run.Interval = e.length.value, e.length.interval()
	run.PerPrompt, run.PerPromptInterval = perPrompt.value, perPrompt.interval()
	run.WithoutLoops = t.withoutLoops.or(float64(min(1, run.Answers-run.Looping)))
	run.WithDraft = 1 + share(run.Accepted, run.RoundsWithDraft)
	run.AcceptanceRate = share(run.Accepted, run.Drafted)
	run.TokensPerRound = t.tokensPerRound.or(1)
	run.AcceptedPerRound = share(run.Accepted, run.Rounds)
	run.AcceptedShare = share(run.Accepted, run.Tokens)
	run.Histogram = append(run.Histogram, make([]int, max(0, 1-len(run.Histogram), run.Block-len(run.Histogram)))...)
	run.Joint, run.Conditional = byPosition(run.Histogram, run.Rounds)
	run.Failures = t.failures.finish()
	if timed {
		run.Timing = t.timing(e.speedup)
	}
	return run, e
}

func share(part, whole int) float64 { return ratio{float64(part), float64(whole)}.or(0) }

func byPosition(histogram []int, rounds int) (joint, conditional []float64) {
	joint, conditional = []float64{}, []float64{}
	reached := rounds
	for _, stopped := range histogram[:len(histogram)-1] {
		joint = append(joint, share(reached-stopped, rounds))
		conditional = append(conditional, share(reached-stopped, reached))
		reached -= stopped
	}
	return joint, conditional
}

func (t *tally) timing(speedup estimate) Timing {
	decoded, answers, passes := float64(t.run.Tokens-t.run.Answers), float64(t.run.Answers), float64(t.run.Rounds)
	milliseconds := func(seconds, count float64) float64 { return ratio{1000 * seconds, count}.or(0) }
	return Timing{
		Speedup:              speedup.value,
		SpeedupInterval:      speedup.interval(),
		SpeedupDFlash:        t.tokenTimes.or(1),
		SpeedupSpecBench:     t.rates.or(1),
		TokensPerSecond:      ratio{decoded, t.spent.Decode}.or(0),
		PlainTokensPerSecond: ratio{decoded, t.plain.Decode}.or(0),
		FirstTokenMS:         milliseconds(t.spent.FirstToken, answers),
		PlainFirstTokenMS:    milliseconds(t.plain.FirstToken, answers),
		DraftMS:              milliseconds(t.spent.Draft, passes),
		VerifyMS:             milliseconds(t.spent.Verify, passes),
		RollbackMS:           milliseconds(t.spent.Rollback, passes),
		BreakEven:            ratio{milliseconds(t.spent.Decode, passes), milliseconds(t.plain.Decode, decoded)}.or(1),
	}
}
