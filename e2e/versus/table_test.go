//go:build lab

package versus

import (
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
)

// results gathers what all benchmarks of one run measure.
var results table

func TestMain(m *testing.M) {
	code := m.Run()
	results.print(os.Stdout)
	os.Exit(code)
}

type table struct{ rows []*row }

// row holds one figure of each round, for each program.
type row struct {
	name, unit string
	samples    map[string][]float64
}

func (t *table) add(name, unit string, by program, value float64) {
	i := slices.IndexFunc(t.rows, func(r *row) bool { return r.name == name })
	if i < 0 {
		i, t.rows = len(t.rows), append(t.rows, &row{name, unit, map[string][]float64{}})
	}
	t.rows[i].samples[by.name] = append(t.rows[i].samples[by.name], value)
}

func (t *table) print(out io.Writer) {
	if len(t.rows) == 0 {
		return
	}
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "\nmedian (least to most)\trounds\tkubeadm\tinstaller\tratio")
	for _, r := range t.rows {
		theirs, ours := r.samples[kubeadmName], r.samples[installerName]
		ratio := ""
		if len(theirs) > 0 && len(ours) > 0 {
			ratio = fmt.Sprintf("%.2fx", median(theirs)/median(ours))
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\n", r.name, max(len(theirs), len(ours)), r.summary(theirs), r.summary(ours), ratio)
	}
	_ = w.Flush()
}

func (r *row) summary(samples []float64) string {
	if len(samples) == 0 {
		return ""
	}
	return fmt.Sprintf("%.3g %s (%.3g to %.3g)", median(samples), r.unit, slices.Min(samples), slices.Max(samples))
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
