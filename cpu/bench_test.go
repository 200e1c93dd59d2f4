package cpu_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/internal/weight/weighttest"
)

func report(b *testing.B, perOperation int, unit string) {
	b.ReportMetric(float64(perOperation)*float64(b.N)/b.Elapsed().Seconds()/1e9, unit)
}

func BenchmarkStream(b *testing.B) {
	d := open(b, cpu.Options{})
	buffer := alloc(b, d, 1<<30)
	for b.Loop() {
		d.(interface{ Stream(backend.Buffer) }).Stream(buffer)
	}
	report(b, buffer.Bytes(), "GB/s")
}

const benchIn, benchOut = 2560, 9728

// eachKind runs a benchmark on BF16 weights in each format, and on a stored encoding for each packing.
func eachKind(b *testing.B, run func(*testing.B, backend.Weights)) {
	for _, f := range formats {
		b.Run(f.name, func(b *testing.B) {
			run(b, backend.Weights{Parts: []weight.Tensor{randomTensor(benchOut, benchIn)}, Format: f.format})
		})
	}
	for _, e := range []weight.Encoding{weight.Q8Zero, weight.Q6K, weight.Q5K, weight.Q4K, weight.IQ4XS} {
		b.Run(e.String(), func(b *testing.B) {
			run(b, backend.Weights{Parts: slices.Repeat([]weight.Tensor{weighttest.Random(e, 64, benchIn, 1)}, benchOut/64)})
		})
	}
}

// BenchmarkLinear multiplies by enough matrices that none stays in a cache.
func BenchmarkLinear(b *testing.B) {
	eachKind(b, func(b *testing.B, w backend.Weights) {
		d := open(b, cpu.Options{})
		var matrices []backend.Matrix
		for len(matrices) == 0 || len(matrices)*matrices[0].Bytes() < 300<<20 {
			matrices = append(matrices, pack(b, d, w))
		}
		for _, rows := range []int{1, 2, 4, 8, 16, 128} {
			op := backend.Linear{In: upload(b, d, noise(rows*benchIn), benchIn), Out: upload(b, d, noise(rows*benchOut), benchOut)}
			b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					op.Weights = matrices[i%len(matrices)]
					d.Linear(op)
				}
				report(b, op.Weights.Bytes(), "GB/s")
				report(b, rows*benchIn*benchOut, "GMAC/s")
			})
		}
	})
}

func BenchmarkPack(b *testing.B) {
	eachKind(b, func(b *testing.B, w backend.Weights) {
		d := open(b, cpu.Options{})
		for b.Loop() {
			pack(b, d, w).Free()
		}
		report(b, benchIn*benchOut, "Gweights/s")
	})
}

// BenchmarkAttention has the heads of Qwen3-4B.
func BenchmarkAttention(b *testing.B) {
	const heads, dim = 32, 128
	layout := backend.KVLayout{Layers: 36, Heads: 8, Dim: dim}
	for _, context := range []int{256, 8192} {
		d := open(b, cpu.Options{})
		var pages []backend.Buffer
		for range context/backend.PageSlots + 1 {
			pages = append(pages, alloc(b, d, layout.PageBytes()))
		}
		for _, rows := range []int{1, 16} {
			tensor := func(cols int) backend.Tensor { return upload(b, d, noise(rows*cols), cols) }
			op := backend.Attention{
				Out: tensor(heads * dim), Q: tensor(heads * dim), K: tensor(layout.Heads * dim), V: tensor(layout.Heads * dim),
				Rotary: tensor(dim), Layout: layout,
			}
			d.Begin([]backend.Span{{Length: context, Parents: chain(rows), Certain: 1, States: [][]backend.Buffer{pages}}})
			b.Run(fmt.Sprintf("context=%d/rows=%d", context, rows), func(b *testing.B) {
				for b.Loop() {
					op.Layer = (op.Layer + 1) % layout.Layers
					d.Attention(op)
				}
				report(b, context*layout.Heads*dim*4, "GB/s")
				report(b, context*rows*heads*dim*2, "GMAC/s")
			})
		}
	}
}

func BenchmarkTopK(b *testing.B) {
	const rows, vocabulary, k = 15, 151936, 16
	d := open(b, cpu.Options{})
	op := backend.TopK{
		IDs: upload(b, d, noise(rows*k), k), LogProbs: upload(b, d, noise(rows*k), k),
		Logits: upload(b, d, noise(rows*vocabulary), vocabulary), Scale: 1,
	}
	for b.Loop() {
		d.TopK(op)
	}
	report(b, rows*vocabulary, "Glogits/s")
}
