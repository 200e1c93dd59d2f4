package kernel

import (
	"math"
	"runtime"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/weight"
)

// portable is plain Go, and the definition of what the other sets compute.
func portable() *Set {
	s := &Set{
		Name:  "portable",
		Store: store, StoreAdded: storeAdded, StoreGated: storeGated,
		Dot: dot, Max: maximum, Scale: scaleTo, ScaleBy: scaleBy, AddScaled: addScaled, MulAdd: mulAdd,
		Gate: gate, Cap: softCap, Activate: activate, Rotate: rotate, Exp: exp, Update: update,
		ScaleInts: scaleInts, ScaleIntsBy: scaleIntsBy, SlotScales: slotScales,
		ToF16: toF16, ToI16: toI16, FromF16: fromF16, FromBF16: fromBF16, Touch: touch,
	}
	s.Multiply[panel.F32], s.Multiply[panel.Pairs], s.Multiply[panel.I16] = multiplyF32, multiplyPairs, multiplyI16
	for _, f := range []panel.Format{panel.Q8Short, panel.Q4} {
		s.Levels[f] = f.Quantizer().Quantize
	}
	for f := panel.Q8; f < panel.Formats; f++ {
		s.Multiply[f] = multiplyBlocks
		s.Quantize[f] = func(dst []byte, x []float32) { quantize(dst, x, f) }
	}
	for f := range s.TileRows {
		s.TileRows[f] = 1
	}
	return s
}

func store(out []float32, stride int, sums []float32) {
	for r := range len(sums) / panel.Width {
		copy(out[r*stride/4:], sums[r*panel.Width:][:panel.Width])
	}
}

func storeAdded(out []float32, stride int, sums []float32) {
	for r := range len(sums) / panel.Width {
		addScaled(out[r*stride/4:], sums[r*panel.Width:][:panel.Width], 1)
	}
}

func storeGated(out []float32, stride int, sums []float32) {
	const half = panel.Width / 2
	for r := range len(sums) / panel.Width {
		row := sums[r*panel.Width:]
		for c, g := range row[:half] {
			out[r*stride/4+c] = g * Sigmoid(g) * row[half+c]
		}
	}
}

// Sigmoid is the logistic function.
func Sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }

func dot(x, y []float32) float32 {
	var sum float64
	for i, v := range x {
		sum += float64(v) * float64(y[i])
	}
	return float32(sum)
}

func maximum(x []float32) float32 {
	top := float32(math.Inf(-1))
	for _, v := range x {
		if v > top {
			top = v
		}
	}
	return top
}

func scaleTo(dst, x []float32, scale float32) {
	for i, v := range x {
		dst[i] = v * scale
	}
}

func scaleBy(dst, x, y []float32, scale float32) {
	for i, v := range x {
		dst[i] = v * scale * y[i]
	}
}

func scaleInts(dst, x []float32, scale float32) {
	for i, v := range memory.As[int32](x) {
		dst[i] = float32(v) * scale
	}
}

func scaleIntsBy(dst, x, y []float32) {
	for i, v := range memory.As[int32](x) {
		dst[i] = float32(v) * y[i]
	}
}

func slotScales(keys, values []float32, x []byte) {
	for slot := range panel.Width {
		var both uint32
		for line := range panel.ScaleLines {
			both |= memory.As[uint32](x)[line*panel.Width+slot] & 0x00010001 << line
		}
		keys[slot], values[slot] = weight.FromBF16(uint16(both)), weight.FromBF16(uint16(both>>16))
	}
}

func addScaled(dst, x []float32, scale float32) {
	for i, v := range x {
		dst[i] += v * scale
	}
}

func mulAdd(dst, x, y []float32) {
	for i, v := range x {
		dst[i] += v * y[i]
	}
}

func gate(dst, x, y []float32) {
	for i, v := range x {
		dst[i] = v * Sigmoid(y[i])
	}
}

func softCap(dst, x []float32, scale float32) {
	for i, v := range x {
		dst[i] = scale * float32(math.Tanh(float64(v/scale)))
	}
}

func activate(dst, x, y []float32, slope, cubic, limit, shift float32) {
	for i, v := range x {
		g, u := min(v, limit), min(max(y[i], -limit), limit)
		dst[i] = g * Sigmoid(g*(slope+cubic*g*g)) * (u + shift)
	}
}

func rotate(x, y, cos, sin []float32) {
	for i, v := range x {
		x[i], y[i] = v*cos[i]-y[i]*sin[i], y[i]*cos[i]+v*sin[i]
	}
}

func exp(dst, x []float32, top, scale float32) float32 {
	var sum float64
	for i, v := range x {
		e := math.Exp(float64(max((v-top)*scale, panel.ExpFloor)))
		dst[i] = float32(e)
		sum += e
	}
	return float32(sum)
}

func update(dst, src, x, y []float32, decay float32) {
	for k, v := range x {
		to, from := dst[k*panel.Width:][:panel.Width], src[k*panel.Width:][:panel.Width]
		for c, w := range y[:panel.Width] {
			to[c] = decay*from[c] + v*w
		}
	}
}

func toF16(dst []uint16, x []float32) {
	for i, v := range x {
		dst[i] = weight.ToF16(v)
	}
}

// Round takes a small number to the nearest integer, ties to even.
func Round(x float32) int32 {
	return int32(math.Float32bits(float32(x)+panel.Magic) - math.Float32bits(panel.Magic))
}

func toI16(dst []int16, x []float32, scale float32) {
	for i, v := range x {
		dst[i] = int16(Round(v * scale))
	}
}

func fromF16(dst []float32, x []uint16) {
	for i, v := range x {
		dst[i] = weight.FromF16(v)
	}
}

func fromBF16(dst []float32, x []uint16) {
	for i, v := range x {
		dst[i] = weight.FromBF16(v)
	}
}

func touch(x []byte, plane int) {
	var sum byte
	for i := 0; i < plane; i += 64 {
		sum += x[i] + x[i+plane] + x[i+2*plane] + x[i+3*plane]
	}
	runtime.KeepAlive(sum)
}
