package eval

import (
	"fmt"
	"slices"
	"sort"
)

// Failures says where a traced Run's guesses went wrong.
type Failures struct {
	// These sort the tokens at which a guess was checked: by the target's entropy there, by their index in the
	// answer, and by their kind.
	ByEntropy []Bucket `json:"by_entropy"`
	ByDepth   []Bucket `json:"by_depth"`
	ByKind    []Bucket `json:"by_kind"`
	// Calibration sorts the guesses by the chance that the drafter gave them. It is nil if it gave none.
	Calibration []Calibration `json:"calibration,omitempty"`
	// Ceilings is nil if the drafter shows no distribution.
	Ceilings []Ceiling `json:"ceilings,omitempty"`
}

// A Bucket counts the tokens of one sort at which a guess was checked, and those that the target corrected.
type Bucket struct {
	Name      string `json:"name"`
	Checked   int    `json:"checked"`
	Corrected int    `json:"corrected"`
}

// A Calibration compares the mean chance of some guesses with the share of them that was right.
type Calibration struct {
	Name    string  `json:"name"`
	Guesses int     `json:"guesses"`
	Chance  float64 `json:"mean_chance"`
	Right   float64 `json:"share_right"`
}

// A Ceiling is the pooled acceptance length of a perfect choice among the drafter's Best tokens at each position.
type Ceiling struct {
	Best             int     `json:"best"`
	AcceptanceLength float64 `json:"acceptance_length"`
}

// A scale has the edges between its buckets.
type scale []float64

var (
	entropyScale = scale{0.1, 0.5, 1, 2, 4}
	depthScale   = scale{16, 64, 256, 1024}
	chanceScale  = scale{0.1, 0.2, 0.4, 0.6, 0.8, 0.9}
)

func (s scale) of(value float64) int {
	return sort.Search(len(s), func(i int) bool { return value < s[i] })
}

func (s scale) names() []string {
	names := []string{fmt.Sprint("below ", s[0])}
	for i := 1; i < len(s); i++ {
		names = append(names, fmt.Sprint(s[i-1], " to ", s[i]))
	}
	return append(names, fmt.Sprint(s[len(s)-1], " or more"))
}

func newBuckets(names []string) []Bucket {
	buckets := make([]Bucket, len(names))
	for i, name := range names {
		buckets[i].Name = name
	}
	return buckets
}

// A failureTally adds up Failures, answer by answer.
type failureTally struct {
	Failures
	chances, right []ratio // by chanceScale
	ceilings       []ratio // by ceilingWidths
}

func newFailureTally() *failureTally {
	return &failureTally{
		Failures: Failures{ByEntropy: newBuckets(entropyScale.names()), ByDepth: newBuckets(depthScale.names()), ByKind: newBuckets(tokenKinds)},
		chances:  make([]ratio, len(chanceScale)+1), right: make([]ratio, len(chanceScale)+1), ceilings: make([]ratio, len(ceilingWidths)),
	}
}

func (f *failureTally) add(a *answer, t *trace) {
	for c := range a.checked(t) {
		counted := c.anchor
		for i, at := range c.at {
			if c.right[i] && at > counted && at <= c.last {
				f.check(a, at, 0)
				counted = at
			}
			if chance := float64(c.Chances[i]); chance > 0 {
				f.calibrate(chance, c.right[i])
			}
		}
		if c.wrong != nil {
			f.check(a, c.last, 1)
		}
	}
	for i, rounds := range t.Ceilings {
		f.ceilings[i].add(float64(len(a.Tokens)-1), float64(rounds))
	}
}

func (f *failureTally) check(a *answer, at, corrected int) {
	for _, b := range []*Bucket{
		&f.ByEntropy[entropyScale.of(float64(a.Entropy[at]))], &f.ByDepth[depthScale.of(float64(at))], &f.ByKind[slices.Index(tokenKinds, a.kind(at))],
	} {
		b.Checked, b.Corrected = b.Checked+1, b.Corrected+corrected
	}
}

func (f *failureTally) calibrate(chance float64, right bool) {
	i := chanceScale.of(chance)
	f.chances[i].add(chance, 1)
	if f.right[i].under++; right {
		f.right[i].over++
	}
}

// finish is nil for a run without a trace.
func (f *failureTally) finish() *Failures {
	if f == nil {
		return nil
	}
	found := f.Failures
	if slices.ContainsFunc(f.chances, func(r ratio) bool { return r.under > 0 }) {
		for i, name := range chanceScale.names() {
			found.Calibration = append(found.Calibration, Calibration{name, int(f.chances[i].under), f.chances[i].or(0), f.right[i].or(0)})
		}
	}
	for i, width := range ceilingWidths {
		if f.ceilings[i].under > 0 {
			found.Ceilings = append(found.Ceilings, Ceiling{width, f.ceilings[i].or(1)})
		}
	}
	return &found
}

// failureTables shows the Failures of a suite's runs. It leaves out columns and tables that would be empty.
func (r *Report) failureTables(suite int) []detail {
	columns := func(names []string, cell func(f *Failures, i int) string) (all []column) {
		for i, name := range names {
			all = append(all, column{name, func(_ int, run Run) string {
				if run.Failures == nil {
					return ""
				}
				return cell(run.Failures, i)
			}})
		}
		return all
	}
	buckets := func(names []string, of func(*Failures) []Bucket) []column {
		return columns(names, func(f *Failures, i int) string {
			if b := of(f)[i]; b.Checked > 0 {
				return fmt.Sprintf("%.0f%% of %d", 100*share(b.Corrected, b.Checked), b.Checked)
			}
			return ""
		})
	}
	var widths []string
	for _, width := range ceilingWidths {
		widths = append(widths, fmt.Sprint("k = ", width))
	}
	return r.filledTables(suite, []topic{
		{"Tokens corrected, by the target's entropy in nats", buckets(entropyScale.names(), func(f *Failures) []Bucket { return f.ByEntropy })},
		{"Tokens corrected, by depth in the answer", buckets(depthScale.names(), func(f *Failures) []Bucket { return f.ByDepth })},
		{"Tokens corrected, by kind", buckets(tokenKinds, func(f *Failures) []Bucket { return f.ByKind })},
		{"Calibration: guesses that were right, by the chance that the drafter gave them", columns(chanceScale.names(), func(f *Failures, i int) string {
			if i < len(f.Calibration) && f.Calibration[i].Guesses > 0 {
				return fmt.Sprintf("%.0f%% of %d", 100*f.Calibration[i].Right, f.Calibration[i].Guesses)
			}
			return ""
		})},
		{"Ceiling: acceptance length of a perfect choice among the drafter's best k", columns(widths, func(f *Failures, i int) string {
			if i < len(f.Ceilings) {
				return fmt.Sprintf("%.2f", f.Ceilings[i].AcceptanceLength)
			}
			return ""
		})},
	})
}
