package eval

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// fewPrompts is the count below which bootstrap intervals run noticeably narrow.
const fewPrompts = 10

func (r *Report) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
}

func (r *Report) noteSetup() {
	s := r.setup
	if s.Shard.Count > 1 {
		r.note("This is shard %v. Merge the shards for the whole suite's figures.", s.Shard)
	}
	if slices.ContainsFunc(s.Variants, func(v variant) bool { return v.Controller }) {
		r.note("Under the controller, counts depend on measured times and do not repeat exactly. " +
			"Each drafter runs alone, without the lookup that generate and serve add.")
		if s.Trace {
			r.note("The controller's runs have no trace, because they cannot be replayed.")
		}
	}
	if s.Samples > 1 && slices.ContainsFunc(s.Suites, func(info suiteInfo) bool { return info.Temperature == 0 }) {
		r.note("Under greedy decoding, a prompt's %d samples are all the same text.", s.Samples)
	}
	r.noteStarts()
	for _, v := range s.Variants {
		r.noteVariant(v)
	}
}

func (r *Report) noteVariant(v variant) {
	name := printable(v.drafter())
	var capped, cut []string
	trees := false
	for _, other := range r.setup.Variants {
		if other.drafter() != v.drafter() || other.Controller {
			continue
		}
		switch block := fmt.Sprint(other.Block); {
		case other.capped() && !slices.Contains(capped, block):
			capped = append(capped, block)
		case other.Block < v.LongestChain && v.DraftBlock > 0 && !v.Stepwise && !slices.Contains(cut, block):
			cut = append(cut, block)
		}
		trees = trees || other.Tree > 0
	}
	if advice := map[bool]string{true: " --draft-block runs it at another size."}[v.DraftBlock > 0]; capped != nil {
		r.note("%s fills at most %d rows, so block %s was capped at %d.%s", name, v.LongestChain, strings.Join(capped, ", "), v.LongestChain, advice)
	}
	if cut != nil {
		r.note("%s always drafts %d rows, and block %s only cuts them. --draft-block runs it at another size.", name, v.LongestChain, strings.Join(cut, ", "))
	}
	if v.Shortlist > 0 {
		r.note("%s may choose its guesses from a shortlist of %d tokens, and not from the whole vocabulary.", printable(v.Draft), v.Shortlist)
	}
	if v.Branches && !trees {
		r.note("%s holds trees, but without --tree only the first branch of each was scored, as a chain.", name)
	}
	if v.Rule == Rejection {
		r.note("The rejection rule is measured on the text that exact decoding gave. Nothing decodes with it.")
	}
	if v.Certain {
		r.note("%s shows no distribution, so the rejection rule takes its guesses as certain, which gives the counts of argmax.", printable(v.Draft))
	}
}

func (r *Report) noteSuite(suite int) {
	info := r.setup.Suites[suite]
	runs, _ := r.suiteRuns(suite)
	name, title, run := printable(info.Name), printable(r.setup.title(suite)), runs[0]
	if info.Wrapper == mathWrapper || info.Wrapper == codeWrapper {
		r.note("%s: each prompt has the DFlash benchmark's wrapper for %s.", name, info.Kind)
	}
	for _, note := range info.Notes {
		r.note("%s: %s.", name, note)
	}
	if info.Protocol != "" && info.MaxTokens != info.Protocol.maxTokens() {
		r.note("%s: the %s protocol allows %d tokens an answer, and this run %d.", name, info.Protocol, info.Protocol.maxTokens(), info.MaxTokens)
	}
	if info.Protocol != "" && info.Temperature != 0 {
		r.note("%s: the %s protocol is greedy, so the figures at temperature %g depart from it.", name, info.Protocol, info.Temperature)
	}
	if run.Looping > 0 {
		r.note("%s: looping in %d of %s inflates acceptance.", title, run.Looping, count(run.Answers, "answer"))
	}
	for _, other := range runs {
		if other.Drafted > 500 && other.AcceptedPerRound < 0.05 {
			r.note("%s: %s is hardly ever right. Check the thinking mode, the chat template and that it is for this target.", title, printable(other.Draft))
		}
	}
	if run.Prompts > 1 && run.Prompts < fewPrompts {
		r.note("%s: with only %d prompts, the intervals are too narrow.", name, run.Prompts)
	} else if len(run.Categories) > 1 && slices.ContainsFunc(run.Categories, func(c Category) bool { return c.Prompts > 1 && c.Prompts < fewPrompts }) {
		r.note("%s: the intervals of a category with fewer than %d prompts are too narrow.", name, fewPrompts)
	}
}

// facts are what every form of the report says of its setup.
func (s *setup) facts() [][2]string {
	template := s.Template.Mode
	if s.Template.Thinking {
		template += ", thinking"
	}
	if s.Template.Date != "" {
		template += ", dated " + s.Template.Date
	}
	var samplings, rules []string
	add := func(list *[]string, item string) {
		if !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
	for _, info := range s.Suites {
		add(&samplings, info.Sampling)
	}
	for _, v := range s.Variants {
		add(&rules, v.Rule.String())
	}
	facts := [][2]string{
		{"Mode", s.Mode},
		{"Device", s.Device},
		{"Weights", cmp.Or(s.Model.Weights, s.Model.Format)},
		{"Revision", fmt.Sprintf("%.12s", cmp.Or(s.Model.Revision, s.Model.Checksum, s.Model.Digest))},
		{"Template", template},
		{"Sampling", strings.Join(samplings, "; ")},
		{"Rule", strings.Join(rules, "; ")},
		{"Seed", fmt.Sprint(s.Seed)},
	}
	if s.Samples > 1 {
		facts = append(facts, [2]string{"Samples", fmt.Sprint(s.Samples)})
	}
	if s.Software != "" {
		facts = append(facts, [2]string{"specdec", s.Software})
	}
	return facts
}

func (s *setup) commands() (facts [][2]string) {
	if s.Command != "" {
		facts = append(facts, [2]string{"Command", s.Command})
	}
	for _, line := range s.Earlier[:min(len(s.Earlier), listedItems)] {
		facts = append(facts, [2]string{"Also", line})
	}
	return facts
}
