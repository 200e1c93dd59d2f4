package quantised

import (
	"cmp"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// This file has each tool's layout.

var wordEncodings = []weight.Encoding{weight.I32, weight.U32}

// scaled is a byte for each weight, as FP8 releases and compressed-tensors have, or ModelOpt's two FP4 in a byte.
// weight_scale_inv multiplies too, despite its name.
func (j *joiner) scaled(name string) matrix {
	stored := j.take(name, weight.E4M3, weight.I8, weight.U8)
	m := matrix{name: name, levels: stored, kind: float8}
	switch stored.Encoding {
	case weight.I8:
		m.levels, m.kind, m.bits = offset(stored, 128, 8), integer, 8
		m.zeros = j.zeros(m)
	case weight.U8:
		m.levels, m.kind = j.across(stored, 4, 2*stored.Cols()), float4
	default:
		delete(j.left, name+"_zero_point") // Floats are always symmetric.
	}
	if j.has(name + "_scale_inv") {
		m.scales = j.scales(m, name+"_scale_inv")
	} else {
		m.scales = j.scales(m, name+"_scale")
	}
	m.global, m.groupOf = j.global(m, name+"_scale_2"), j.groups(m, name+"_g_idx")
	return m
}

// compressed is the packed integers and FP4 of compressed-tensors.
func (j *joiner) compressed(name string) matrix {
	stored, m := j.take(name+"_packed", weight.I32, weight.U8), matrix{name: name}
	if stored.Encoding == weight.U8 {
		m.levels, m.kind = j.across(stored, 4, 2*stored.Cols()), float4
		delete(j.left, name+"_shape")
		delete(j.left, name+"_zero_point")
	} else {
		cols, shape := 1, j.take(name+"_shape", weight.I64, weight.I32)
		if sizes := j.floats(shape); len(sizes) > 1 && sizes[len(sizes)-1] >= 1 && sizes[len(sizes)-1] <= 1<<24 {
			cols = int(sizes[len(sizes)-1])
		}
		m.bits = 32 * stored.Cols() / cols
		m.levels = j.across(stored, m.bits, cols)
		m.zeros = j.zeros(m)
		if !j.describes(m.bits, m.zeros.exists()) { // Old versions padded 7 bits to 8, or saved no zeros.
			j.fail("has other bits than config_groups in config.json, or lacks %s_zero_point; %s", name, useAnother)
		}
	}
	m.scales = j.scales(m, name+"_scale")
	m.global, m.dividesByGlobal = j.global(m, name+"_global_scale"), true
	m.groupOf = j.groups(m, name+"_g_idx")
	return m
}

// zeros are those of compressed-tensors, if it has any. They are signed bytes, or packed as unsigned levels.
func (j *joiner) zeros(m matrix) grid {
	if !j.has(m.name+"_zero_point") || j.err != nil {
		return grid{}
	}
	stored := j.take(m.name+"_zero_point", weight.I8, weight.I32)
	if stored.Encoding == weight.I8 {
		return j.grid(m, offset(stored, m.middle(), 8))
	}
	return j.grid(m, j.down(stored, m.bits, m.levels.Rows(), inOrder))
}

// inputsFirst is AWQ and GPTQ, whose tensors have a row for each input. AWQ packs outputs in a word, and GPTQ inputs.
func (j *joiner) inputsFirst(module string) matrix {
	if j.Method != "awq" && j.Method != "gptq" {
		j.fail("needs a quantization_config in config.json whose quant_method is awq or gptq")
	}
	levels, zeros := j.transposed(module+".qweight", wordEncodings...), j.transposed(module+".qzeros", wordEncodings...)
	scales := j.transposed(module+".scales", weight.F16, weight.BF16, weight.F32)
	rows := scales.Rows()
	m := matrix{name: module + ".weight", bits: 32 * zeros.Rows() / rows}
	if j.Method == "awq" {
		if m.bits != 4 {
			j.misfit(zeros.source)
		}
		m.levels, m.zeros = j.down(levels.Tensor, 4, rows, evensFirst), grid{Tensor: j.down(zeros.Tensor, 4, rows, evensFirst)}
	} else {
		m.levels, m.zeros = j.across(levels.Tensor, m.bits, 32*levels.Cols()/max(m.bits, 1)), grid{Tensor: j.down(zeros.Tensor, m.bits, rows, inOrder)}
		// The first version stores each zero less one. Symmetric zeros tell the version better than the config, which is
		// wrong in Qwen3.5's releases. A layer may have other settings than the config's, so its first zeros decide.
		lessOne := cmp.Or(j.CheckpointFormat, j.Format) != "gptq_v2"
		for _, zero := range []byte{m.middle(), m.middle() - 1} {
			if (j.Symmetric == nil || *j.Symmetric) && j.startsWith(zeros.source, m.bits, zero) {
				m.symmetric, lessOne = true, zero != m.middle()
			}
		}
		if lessOne {
			m.zeros.Tensor = offset(m.zeros.Tensor, 1, m.bits)
		}
	}
	if j.err == nil && m.levels.Rows() != rows {
		j.misfit(scales.source)
	}
	m.scales, m.zeros = j.grid(m, scales.Tensor), j.grid(m, m.zeros.Tensor)
	m.groupOf = j.groups(m, module+".g_idx")
	return m
}

// startsWith reports whether every number in the first row of a packed tensor is level.
func (j *joiner) startsWith(packed weight.Tensor, bits int, level byte) bool {
	if j.err != nil {
		return false
	}
	first := j.floats(j.across(packed.Slice(0, 1), bits, 32*packed.Cols()/bits))
	return !slices.ContainsFunc(first, func(x float32) bool { return x != float32(level) })
}

// groups reads g_idx, the group of each column. It gives nil if the groups follow one another.
func (j *joiner) groups(m matrix, name string) (groupOf []int32) {
	if !j.has(name) {
		return nil
	}
	stored := j.take(name, weight.I32, weight.I64)
	groups := j.floats(stored)
	if j.err != nil || slices.Max(groups) == -1 { // compressed-tensors marks an unused one so.
		return nil
	}
	if len(groups) != m.levels.Cols() || slices.Min(groups) < 0 || slices.Max(groups) >= float32(m.scales.Cols()) {
		j.misfit(stored)
		return nil
	}
	for _, group := range groups {
		groupOf = append(groupOf, int32(group))
	}
	if m.inRuns(groupOf) {
		return nil
	}
	return groupOf
}

// blocks is MXFP4 as transformers stores it, with an axis for the 16 bytes of a block.
func (j *joiner) blocks(name string) matrix {
	stored := j.take(name+"_blocks", weight.U8)
	if n := len(stored.Shape); n > 2 {
		stored.Shape = append(slices.Clone(stored.Shape[:n-2]), stored.Shape[n-2]*stored.Shape[n-1])
	}
	m := matrix{name: name, levels: j.across(stored, 4, 2*stored.Cols()), kind: float4}
	m.scales = j.scales(m, name+"_scales")
	return m
}

// mlxModule is MLX's affine mode, which has biases, or its modes of 4-bit and 8-bit floats.
func (j *joiner) mlxModule(module string) matrix {
	stored, scales, settings := j.take(module+".weight", weight.U32), j.take(module+".scales"), j.mlx(module)
	if settings.GroupSize < 1 || settings.GroupSize > 1<<16 {
		j.fail("needs the bits and group_size of MLX's quantization in config.json")
	}
	m := matrix{name: module + ".weight", bits: int(settings.Bits)}
	m.levels = j.across(stored, m.bits, scales.Cols()*settings.GroupSize)
	switch {
	case scales.Encoding != weight.U8:
		m.minima = j.grid(m, j.take(module+".biases"))
	case m.bits == 8:
		m.kind, scales.Encoding = float8, weight.E8M0
	case m.bits != 4:
		j.misfit(scales)
	case settings.GroupSize == weight.GroupValues:
		m.kind, scales.Encoding = float4, weight.E4M3
	default:
		m.kind, scales.Encoding = float4, weight.E8M0
	}
	m.scales = j.grid(m, scales)
	return m
}
