package eval

import (
	"math/bits"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/mathext/prng"
)

// A Protocol is a published benchmark's subset, length and averaging. The zero value is none.
type Protocol string

// The protocols. Both decode greedily.
const (
	// DFlash is 128 shuffled rows, 2048 tokens, and the mean of each answer's acceptance length.
	DFlash Protocol = "dflash"
	// SpecBench is every row, 1024 tokens, the pooled acceptance length, and speeds that include the prefill.
	SpecBench Protocol = "spec-bench"
)

const (
	defaultMaxTokens = 256
	dflashRows       = 128
)

func (p Protocol) check() error {
	if p != "" && p != DFlash && p != SpecBench {
		return invalid("the protocol is %q, and must be %s or %s", p, DFlash, SpecBench)
	}
	return nil
}

func (p Protocol) maxTokens() int {
	switch p {
	case DFlash:
		return 2048
	case SpecBench:
		return 1024
	}
	return defaultMaxTokens
}

// category reports MT-Bench's eight categories as the one task that Spec-Bench makes of them.
func (p Protocol) category(name string) string {
	mtBench := []string{"writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"}
	if p == SpecBench && slices.Contains(mtBench, name) {
		return "mt_bench"
	}
	return name
}

// dflashSplit leaves out the rows that the DFlash benchmark does not draw from.
func dflashSplit(kind string, prompts []Prompt) []Prompt {
	return slices.DeleteFunc(prompts, func(p Prompt) bool {
		id, err := strconv.Atoi(p.ID)
		return kind == mbpp && err == nil && (id < 11 || id > 510) // outside the test split
	})
}

// pythonShuffle is random.shuffle after random.seed(0).
func pythonShuffle[T any](items []T) {
	twister := prng.NewMT19937()
	twister.SeedFromKeys([]uint32{0})
	for n := uint32(len(items)); n > 1; n-- {
		j := n
		for j >= n {
			j = twister.Uint32() >> (32 - bits.Len32(n))
		}
		items[n-1], items[j] = items[j], items[n-1]
	}
}
