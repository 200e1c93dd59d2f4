package kernel

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

func (p *Product) sums(row int) *[panel.Width]float32 {
	return (*[panel.Width]float32)(p.Sums[row*p.SumStride/4:])
}

func multiplyF32(p *Product) {
	weights, inputs := memory.As[float32](p.Weights), memory.As[float32](p.Inputs)
	for r := range p.Rows {
		addLines(p.sums(r), weights, inputs[r*p.InputStride/4:][:p.Depth])
	}
}

func multiplyPairs(p *Product) {
	for r := range p.Rows {
		p.addPairs((*[panel.Width]int32)(memory.As[int32](p.sums(r)[:])), memory.As[int16](p.Inputs[r*p.InputStride:]))
	}
}

func (p *Product) addPairs(sums *[panel.Width]int32, x []int16) {
	for k := 0; k < p.Depth; k += 2 {
		x0, x1 := int32(x[k]), int32(x[k+1])
		for c, w := range p.Line(k / 2) {
			sums[c] += x0*int32(int16(w)) + x1*(int32(w)>>16)
		}
	}
}

// addLines keeps eight sums at a time in registers.
func addLines(sums *[panel.Width]float32, weights, x []float32) {
	for c := 0; c < panel.Width; c += 8 {
		s := (*[8]float32)(sums[c:])
		s0, s1, s2, s3, s4, s5, s6, s7 := s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
		for k, v := range x {
			w := (*[8]float32)(weights[k*panel.Width+c:])
			s0, s1, s2, s3 = s0+v*w[0], s1+v*w[1], s2+v*w[2], s3+v*w[3]
			s4, s5, s6, s7 = s4+v*w[4], s5+v*w[5], s6+v*w[6], s7+v*w[7]
		}
		*s = [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
	}
}

func multiplyI16(p *Product) {
	for r := range p.Rows {
		input := p.Inputs[r*panel.I16.InputBytes():]
		x, scale := memory.As[int16](input)[:p.Depth], memory.As[float32](input[panel.I16Scale:])[0]
		var exact [panel.Width]int32
		for k := 0; k < len(x); k += 4 {
			first, second := p.Line(k/2), p.Line(k/2+1)
			x0, x1, x2, x3 := int32(x[k]), int32(x[k+1]), int32(x[k+2]), int32(x[k+3])
			for c := range exact {
				a, b := first[c], second[c]
				exact[c] += x0*int32(int16(a)) + x1*(int32(a)>>16) + x2*int32(int16(b)) + x3*(int32(b)>>16)
			}
		}
		for c, sums := 0, p.sums(r); c < panel.Width; c++ {
			sums[c] += float32(exact[c]) * scale * memory.As[float32](p.Scales)[c]
		}
	}
}

func multiplyBlocks(p *Product) {
	var levels [panel.Block]byte
	run, runBytes, rowBytes := p.Format.Run(), p.Format.InputRunBytes(), p.Format.InputBytes()
	for b := range p.Depth / panel.Block {
		for c := range panel.Width {
			scales, minimum := p.ReadBlock(&levels, b, c)
			for k := 0; k < panel.Block; k += run {
				inputs := p.Inputs[(b*panel.Block+k)/run*runBytes:]
				for r := range p.Rows {
					p.sums(r)[c] += multiplyRun(levels[k:k+run], inputs[r*rowBytes:][:runBytes], scales[k/run], minimum)
				}
			}
		}
	}
}

func multiplyRun(levels, input []byte, scale, minimum float32) float32 {
	words := memory.As[float32](input[len(levels):])
	sum := int32(math.Float32bits(words[panel.InputStart/4]) - math.Float32bits(panel.Magic))
	for i, level := range levels {
		sum += int32(level) * int32(int8(input[i]))
	}
	return float32(sum)*words[panel.InputScale/4]*scale + words[panel.InputTotal/4]*minimum
}

func quantize(dst []byte, x []float32, f panel.Format) {
	for run := f.Run(); len(x) > 0; dst, x = dst[f.InputRunBytes():], x[run:] {
		var top uint32
		for _, v := range x[:run] {
			top = max(top, math.Float32bits(v)&^(1<<31))
		}
		scale := math.Float32frombits(math.Float32bits(math.Float32frombits(top)/127+0x1p-60) &^ 3)
		var sum int32
		for i, v := range x[:run] {
			level := Round(v * (1 / scale))
			dst[i] = byte(level)
			sum += level
		}
		words := memory.As[float32](dst[run:])
		words[panel.InputScale/4], words[panel.InputBias/4] = scale, -panel.Magic*scale
		words[panel.InputStart/4] = float32(panel.Magic - int32(f.Centre())*sum)
		words[panel.InputTotal/4] = scale * float32(sum)
	}
}
