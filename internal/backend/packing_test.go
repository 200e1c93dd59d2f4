package backend

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/specdec/specdec/internal/weight"
)

func TestPolicy(t *testing.T) {
	type parts = []weight.Encoding
	all := Policy{Has: []Packing{Bits4Min, Table4, Bits5Min, Bits6, Bits6Min, Bits8Min, Float8}, KeepMixed: true, RoundIntegers: true}
	for name, c := range map[string]struct {
		format         Format
		parts          parts
		head           bool
		plain, withAll Packing
	}{
		"F32 expands":                    {F32, parts{weight.Q4K}, false, Bits32, Bits32},
		"BF16 rounds":                    {BF16, parts{weight.F32}, true, Bits16, Bits16},
		"Q8 widens nibbles":              {Q8, parts{weight.Q4Zero}, false, Bits8, Bits8},
		"Q4 rounds":                      {Q4, parts{weight.Q6K}, false, Bits4, Bits4},
		"Q4 spares a head":               {Q4, parts{weight.BF16}, true, Bits8, Bits8},
		"Q4 keeps a head of nibbles":     {Q4, parts{weight.Q4Zero}, true, Bits4, Bits4},
		"Q4 of blocks with minima":       {Q4, parts{weight.Q4K}, false, Bits4, Bits4Min},
		"Q4 of mixed parts":              {Q4, parts{weight.Q4Zero, weight.Q6K}, false, Bits4, Bits8},
		"stored halves":                  {Stored, parts{weight.F16, weight.BF16}, false, Bits16, Bits16},
		"stored takes the finest":        {Stored, parts{weight.Q8Zero, weight.F32}, false, Bits32, Bits32},
		"stored five bits":               {Stored, parts{weight.Q5K}, false, Bits8, Bits5Min},
		"stored minima":                  {Stored, parts{weight.Q4One, weight.Q4K}, false, Bits8, Bits4Min},
		"stored with and without minima": {Stored, parts{weight.Q4Zero, weight.Q4K}, false, Bits8, Bits4Min},
		"stored four and five bits":      {Stored, parts{weight.Q4K, weight.Q5K}, false, Bits8, Bits5Min},
		"stored six bits":                {Stored, parts{weight.Q6K}, false, Bits8, Bits6},
		"stored with one table":          {Stored, parts{weight.IQ4XS, weight.IQ4NL}, false, Bits8, Table4},
		"stored with two tables":         {Stored, parts{weight.IQ4XS, weight.MXFP4}, false, Bits8, Bits8},
		"stored two bits":                {Stored, parts{weight.Q2K}, false, Bits8, Bits4Min},
		"stored floats":                  {Stored, parts{weight.FP8}, false, Bits8, Float8},
		"stored and expanded":            {Stored, parts{weight.Expanded}, false, Bits8, Bits8},
		"Q4 keeps a table":               {Q4, parts{weight.FP4}, false, Bits4, Table4},
		"FP8 rounds":                     {FP8, parts{weight.BF16}, false, Bits8, Float8},
		"FP8 spares a head":              {FP8, parts{weight.BF16}, true, Bits8, Bits8},
		"stored integers":                {Stored, parts{weight.I64}, false, Bits32, Bits16},
	} {
		w := Weights{Format: c.format, Head: c.head}
		for _, e := range c.parts {
			w.Parts = append(w.Parts, weight.Tensor{Encoding: e})
		}
		assert.Equal(t, c.plain, Policy{}.Choose(w), name)
		assert.Equal(t, c.withAll, all.Choose(w), name)
	}
}
