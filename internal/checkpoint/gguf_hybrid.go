package checkpoint

import (
	"fmt"
	"math"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// A deltaNet is the sizes of Qwen3.5's linear attention. They are zero in other architectures.
type deltaNet struct{ keyHeads, valueHeads, keySize, valueSize int }

func (t *translation) completeHybrid(config object) {
	t.completeTarget(config)
	d := &t.delta
	d.keyHeads, d.valueHeads = t.size(t.key("ssm.group_count"), 0), t.size(t.key("ssm.time_step_rank"), 0)
	inner := t.size(t.key("ssm.inner_size"), 0)
	d.keySize, d.valueSize = t.size(t.key("ssm.state_size"), 0), inner/d.valueHeads
	if inner%d.valueHeads != 0 || d.valueHeads%d.keyHeads != 0 {
		t.fail(damaged("its delta net has %d key heads, and %d value heads with %d channels in all", d.keyHeads, d.valueHeads, inner))
	}
	config["linear_num_key_heads"], config["linear_num_value_heads"] = d.keyHeads, d.valueHeads
	config["linear_key_head_dim"], config["linear_value_head_dim"] = d.keySize, d.valueSize
	config["linear_conv_kernel_dim"] = t.size(t.key("ssm.conv_kernel"), 0)
	config["partial_rotary_factor"] = float64(t.rotary) / float64(t.headSize)
	config["mtp_num_hidden_layers"] = t.extraLayers
	config["layer_types"] = t.layerTypes()
}

func (t *translation) completeHybridExperts(config object) {
	t.completeHybrid(config)
	t.addExpertSizes(config)
	config["shared_expert_intermediate_size"] = t.size(t.key("expert_shared_feed_forward_length"), 0)
}

// layerTypes goes by the tensors, since the converter writes an interval of 4 for a config that lists its layers.
// A file of the multi-token head alone has only that interval.
func (t *translation) layerTypes() (kinds []string) {
	interval := t.size(t.key("full_attention_interval"), 4)
	for layer := range t.layers {
		has := func(name string) bool { return t.has(fmt.Sprint("blk.", layer, ".", name)) }
		if has("attn_output.weight") || !has("ssm_out.weight") && (layer+1)%interval == 0 {
			kinds = append(kinds, "full_attention")
		} else {
			kinds = append(kinds, "linear_attention")
		}
	}
	return kinds
}

// isZeroCentred reports whether a tensor of Qwen3.5 is a norm that scales by 1 + w. Converters add the 1.
func isZeroCentred(name string) bool {
	return strings.Contains(name, "norm") && strings.HasSuffix(name, ".weight") && !strings.Contains(name, ".linear_attn.")
}

func lessOne(t weight.Tensor) weight.Tensor {
	return t.Mapped(weight.F32, func(x float32) float32 { return x - 1 })
}

// restore undoes what the converter did to a tensor of Qwen3.5.
func (d deltaNet) restore(t weight.Tensor) (weight.Tensor, error) {
	if isZeroCentred(t.Name) {
		return lessOne(t), nil
	}
	keys := 2 * d.keyHeads * d.keySize
	switch _, part, _ := strings.Cut(t.Name, ".linear_attn."); part {
	case "in_proj_qkv.weight":
		return d.groupRows(t, keys, d.valueSize)
	case "conv1d.weight":
		t.Shape = []int{t.Rows(), 1, t.Cols()}
		return d.groupRows(t, keys, d.valueSize)
	case "in_proj_z.weight":
		return d.groupRows(t, 0, d.valueSize)
	case "in_proj_a.weight", "in_proj_b.weight":
		t.Shape = []int{t.Rows(), t.Cols()}
		return d.groupRows(t, 0, 1)
	case "A_log": // It is stored as the rate, −exp(A_log).
		return d.groupColumns(t.Mapped(weight.F32, func(x float32) float32 { return float32(math.Log(-float64(x))) }), 1)
	case "dt_bias":
		return d.groupColumns(t, 1)
	case "out_proj.weight":
		return d.groupColumns(t, d.valueSize)
	default:
		return t, nil
	}
}

// storedHead is a value head's place in GGUF, which has the first value head of every key head, then the second of
// every key head, and so on. transformers keeps those of one key head together.
func (d deltaNet) storedHead(head int) int {
	share := d.valueHeads / d.keyHeads
	return head%share*d.keyHeads + head/share
}

// groupRows reorders the value heads, which start at row first and have size rows each.
func (d deltaNet) groupRows(t weight.Tensor, first, size int) (weight.Tensor, error) {
	if t.Rows() != first+d.valueHeads*size {
		return t, d.misfit(t)
	}
	return reorderRows(t, func(row int) int {
		if row < first {
			return row
		}
		return first + d.storedHead((row-first)/size)*size + (row-first)%size
	}), nil
}

// groupColumns reorders value heads of size columns. It keeps every level, though a stored block may span two heads.
func (d deltaNet) groupColumns(t weight.Tensor, size int) (weight.Tensor, error) {
	if t.Cols() != d.valueHeads*size {
		return t, d.misfit(t)
	}
	if d.keyHeads == d.valueHeads {
		return t, nil
	}
	t = t.Divisible(size)
	bytes := t.Encoding.Bytes(size)
	return t.Converted(t.Encoding, func(dst, stored []byte) {
		for i := range len(dst) / bytes {
			head := i % d.valueHeads
			copy(dst[i*bytes:][:bytes], stored[(i-head+d.storedHead(head))*bytes:])
		}
	}), nil
}

func (d deltaNet) misfit(t weight.Tensor) error {
	return damaged("tensor %q has shape %v, which does not fit %d value heads of size %d", t.Name, t.Shape, d.valueHeads, d.valueSize)
}
