package bench

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/specdec/specdec/cache"
)

// A Report is what Run measured. Scripts depend on its JSON.
type Report struct {
	Model   string `json:"model"`
	Device  string `json:"device"`
	Context int    `json:"context"`
	Runs    int    `json:"runs"`

	ReadGBPS    float64 `json:"read_gbps"`
	WeightBytes int     `json:"weight_bytes"` // that passes multiply by
	RowBytes    int     `json:"row_bytes"`    // of those, what one row reads: fewer with experts

	Passes   []Timing  `json:"passes"`
	Prefill  *Timing   `json:"prefill,omitempty"`
	Draft    *Timing   `json:"draft,omitempty"`
	Round    *Timing   `json:"round,omitempty"`
	Rollback *Rollback `json:"rollback,omitempty"`
}

// A Timing is the median time of an operation on some rows.
type Timing struct {
	Rows int     `json:"rows"`
	MS   float64 `json:"ms"`
}

// A Rollback is the cost of keeping half of a pass's rows.
type Rollback struct {
	Policy cache.Policy `json:"policy"`
	Timing
	// Share is its part of a round, which also has that pass and the draft pass, if one was timed.
	Share float64 `json:"share"`
}

func (r *Report) pass(rows int) (Timing, bool) {
	i := slices.IndexFunc(r.Passes, func(t Timing) bool { return t.Rows == rows })
	return r.Passes[max(i, 0)], i >= 0
}

func (r *Report) derive() {
	if r.Rollback == nil {
		return
	}
	verify, _ := r.pass(r.Rollback.Rows)
	round := verify.MS + r.Rollback.MS
	if r.Draft != nil {
		round += r.Draft.MS
	}
	r.Rollback.Share = r.Rollback.MS / round
}

func gbps(bytes int, ms float64) float64 { return float64(bytes) / ms / 1e6 }

// String is the report as a table.
func (r *Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s on %s, context %d, medians of %d runs\n", r.Model, r.Device, r.Context, r.Runs)
	fmt.Fprintf(&text, "A row reads %.3g GB of weights and memory gives %.1f GB/s, so a pass takes at least %.2f ms.\n\n",
		float64(r.RowBytes)/1e9, r.ReadGBPS, float64(r.RowBytes)/1e6/r.ReadGBPS)

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\trows\tms\trows/s\t× 1 row\t")
	step, hasStep := r.pass(1)
	line := func(name string, t Timing, note string) {
		cost := "-"
		if hasStep {
			cost = fmt.Sprintf("%.2f", t.MS/step.MS)
		}
		fmt.Fprintf(table, "%s\t%d\t%.2f\t%.1f\t%s\t%s\n", name, t.Rows, t.MS, 1000*float64(t.Rows)/t.MS, cost, note)
	}
	for _, t := range r.Passes {
		note := ""
		if t.Rows == 1 {
			note = fmt.Sprintf("  %.0f%% of the bandwidth", 100*gbps(r.RowBytes, t.MS)/r.ReadGBPS)
		}
		line("pass", t, note)
	}
	if r.Draft != nil {
		line("draft", *r.Draft, "")
	}
	if r.Round != nil {
		line("round", *r.Round, "")
	}
	if r.Prefill != nil {
		line("prefill", *r.Prefill, "")
	}
	if r.Rollback != nil {
		line("rollback", r.Rollback.Timing, fmt.Sprintf("  %.1f%% of a round, by %s", 100*r.Rollback.Share, r.Rollback.Policy))
	}
	_ = table.Flush() // into a Builder
	return text.String()
}
