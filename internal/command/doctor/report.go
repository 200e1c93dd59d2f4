package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/models"
)

// A Status sums up a device.
type Status string

// The statuses.
const (
	Passed   Status = "passed"
	Failed   Status = "failed"   // it ran, and a check failed
	Unusable Status = "unusable" // it is there, but does not open
	Absent   Status = "absent"
)

// An Environment is what every bug report needs. It holds no path and no name of a user or computer.
type Environment struct {
	Version  int      `json:"version"` // of this format
	Build    string   `json:"build"`
	Go       string   `json:"go"`
	Platform string   `json:"platform"`
	System   string   `json:"system,omitempty"` // the version of macOS
	ISAs     []string `json:"isas"`
}

func environment() Environment {
	e := Environment{
		Version: 1, Build: "unknown", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		System: systemVersion(), ISAs: cpu.ISAs(),
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		e.Build = build.Main.Version
	}
	return e
}

func (e Environment) print(w io.Writer) {
	fmt.Fprintln(w, strings.TrimSpace(fmt.Sprintf("specdec %s, %s, %s %s", e.Build, e.Go, e.Platform, e.System)))
	fmt.Fprintln(w, "instruction sets:", strings.Join(e.ISAs, ", "))
}

// A Report says whether the devices compute rightly.
type Report struct {
	Environment
	Devices []Device `json:"devices"`
}

// A Device is one kind's part of a Report.
type Device struct {
	Kind    string         `json:"kind"`
	Status  Status         `json:"status"`
	Reason  string         `json:"reason,omitempty"` // why it did not run
	Name    string         `json:"name,omitempty"`
	Formats []models.Quant `json:"formats,omitempty"`
	Checks  []Check        `json:"checks,omitempty"`
}

// Examine runs every check on each kind, or if small only those on small shapes.
func Examine(ctx context.Context, kinds []Kind, small bool) (*Report, error) {
	r := &Report{Environment: environment()}
	for _, kind := range kinds {
		device, err := kind.examine(ctx, small)
		if err != nil {
			return nil, err
		}
		r.Devices = append(r.Devices, device)
	}
	return r, nil
}

func (k Kind) examine(ctx context.Context, small bool) (Device, error) {
	opened, err := k.Open()
	switch {
	case err != nil && errors.Is(err, k.Absent):
		return Device{Kind: k.Name, Status: Absent, Reason: err.Error()}, nil
	case err != nil:
		return Device{Kind: k.Name, Status: Unusable, Reason: err.Error()}, nil
	}
	defer opened.Close()
	d, device := Device{Kind: k.Name, Status: Passed, Name: opened.Name()}, backend.Of(opened)
	// A format that fails in any other way stays, so that its checks say how.
	formats := slices.DeleteFunc(allFormats(), func(f format) bool { return errors.Is(tryFormat(device, f), errors.ErrUnsupported) })
	options := conformance.Options{Small: small}
	for _, f := range formats {
		d.Formats, options.Formats = append(d.Formats, f.quant), append(options.Formats, f.Format)
	}
	if d.Checks, err = compare(ctx, device, formats, conformance.Checks(options)); slices.ContainsFunc(d.Checks, Check.failed) {
		d.Status = Failed
	}
	return d, err
}

// Has reports whether some device has the status.
func (r *Report) Has(status Status) bool {
	return slices.ContainsFunc(r.Devices, func(d Device) bool { return d.Status == status })
}

// String gives each failure in full, a line for each group of checks, and last the devices.
func (r *Report) String() string {
	var text strings.Builder
	r.print(&text)
	for _, d := range r.Devices {
		if len(d.Checks) > 0 {
			d.printChecks(&text)
		}
	}
	fmt.Fprint(&text, "\nModels are compared with the CPU's portable kernels in float32, and operations with float64.\n\n")
	for _, d := range r.Devices {
		about := d.Reason
		if about == "" {
			about = fmt.Sprintf("%s, formats %v", d.Name, d.Formats)
		}
		fmt.Fprintf(&text, "%-6s %-9s %s\n", d.Kind, d.Status, about)
	}
	return text.String()
}

func (d Device) printChecks(w io.Writer) {
	type tally struct {
		passed, all int
		worst       float64
	}
	groups, tallies := []string(nil), map[string]*tally{}
	for _, check := range d.Checks {
		group := check.Name
		if i := strings.LastIndex(group, "/"); i >= 0 {
			group = group[:i]
		}
		if tallies[group] == nil {
			groups, tallies[group] = append(groups, group), &tally{}
		}
		t := tallies[group]
		if t.all, t.worst = t.all+1, max(t.worst, check.Error); !check.failed() {
			t.passed++
		}
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n  check\tpassed\tlargest error\n", d.Name)
	for _, group := range groups {
		fmt.Fprintf(table, "  %s\t%d/%d\t%.1e\n", group, tallies[group].passed, tallies[group].all, tallies[group].worst)
	}
	_ = table.Flush() // it writes to memory
	for _, check := range d.Checks {
		if check.failed() {
			fmt.Fprintf(w, "  FAILED %s: %s\n", check.Name, check.Failure)
		}
	}
}
