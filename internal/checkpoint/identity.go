package checkpoint

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Paths lists the files that hold the weights, in a fixed order. It leaves out those that are not on disk.
func (c *Checkpoint) Paths() (paths []string) {
	for _, opened := range c.opened {
		if file, ok := opened.(*os.File); ok {
			if path, err := filepath.Abs(file.Name()); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Encodings names how the matrices are stored, commonest first, such as "Q4_K and Q6_K". It leaves out an
// encoding that has under a hundredth of the weights.
func (c *Checkpoint) Encodings() string {
	weights, total := map[string]int{}, 0
	for _, t := range c.tensors {
		if t.Sorted != nil {
			t = t.Sorted.Tensor
		}
		if len(t.Shape) > 1 {
			weights[t.Encoding.String()] += t.Rows() * t.Cols()
			total += t.Rows() * t.Cols()
		}
	}
	maps.DeleteFunc(weights, func(_ string, n int) bool { return n < total/100 })
	return strings.Join(slices.SortedFunc(maps.Keys(weights), func(a, b string) int {
		return cmp.Or(weights[b]-weights[a], strings.Compare(a, b))
	}), " and ")
}
