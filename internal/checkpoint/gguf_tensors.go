package checkpoint

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// outerNames maps the tensors outside the layers. A name that is not listed whole keeps its ".weight" or ".bias".
var outerNames = map[string]string{
	"token_embd":  "embed_tokens",
	"output_norm": "norm",
	"output":      "lm_head",

	"fc":                          "fc",
	"enc.output_norm":             "hidden_norm",
	"d2t":                         "d2t",
	"markov_w1":                   "markov_head.markov_w1",
	"markov_w2":                   "markov_head.markov_w2",
	"conf_proj":                   "confidence_head.proj",
	"selector_hidden":             "candidate_selector.hidden_projection",
	"selector_predecessor.weight": "candidate_selector.predecessor_codebook",
	"selector_successor.weight":   "candidate_selector.successor_codebook",
}

// layerNames maps what follows "blk.N.". An asterisk stands for an expert's number.
var layerNames = map[string]string{
	"attn_norm":   "input_layernorm",
	"attn_q":      "self_attn.q_proj",
	"attn_k":      "self_attn.k_proj",
	"attn_v":      "self_attn.v_proj",
	"attn_output": "self_attn.o_proj",
	"attn_q_norm": "self_attn.q_norm",
	"attn_k_norm": "self_attn.k_norm",
	"ffn_norm":    "post_attention_layernorm",
	"ffn_gate":    "mlp.gate_proj",
	"ffn_up":      "mlp.up_proj",
	"ffn_down":    "mlp.down_proj",

	"ffn_gate_inp":     "mlp.gate",
	"ffn_gate_exps":    "mlp.experts.*.gate_proj",
	"ffn_up_exps":      "mlp.experts.*.up_proj",
	"ffn_down_exps":    "mlp.experts.*.down_proj",
	"ffn_gate_up_exps": "mlp.experts.*.gate_up_proj",

	"post_attention_norm": "post_attention_layernorm",
	"ffn_gate_inp_shexp":  "mlp.shared_expert_gate",
	"ffn_gate_shexp":      "mlp.shared_expert.gate_proj",
	"ffn_up_shexp":        "mlp.shared_expert.up_proj",
	"ffn_down_shexp":      "mlp.shared_expert.down_proj",

	"attn_conv_base": "attention_conv.base_kernel",
	"attn_conv_proj": "attention_conv.kernel_projection",
	"ffn_conv_base":  "mlp_conv.base_kernel",
	"ffn_conv_proj":  "mlp_conv.kernel_projection",
}

// deltaNames maps the rest of Qwen3.5's layers. Other architectures mean something else by some of these.
var deltaNames = map[string]string{
	"attn_qkv": "in_proj_qkv", "attn_gate": "in_proj_z", "ssm_alpha": "in_proj_a", "ssm_beta": "in_proj_b",
	"ssm_conv1d": "conv1d", "ssm_a": "A_log", "ssm_dt.bias": "dt_bias", "ssm_norm": "norm", "ssm_out": "out_proj",
}

// multiTokenNames maps what a multi-token head has beside its layers.
var multiTokenNames = map[string]string{
	"nextn.eh_proj": "fc", "nextn.enorm": "pre_fc_norm_embedding", "nextn.hnorm": "pre_fc_norm_hidden",
	"nextn.shared_head_norm": "norm", "nextn.embed_tokens": "embed_tokens", "nextn.shared_head_head": "lm_head",
}

var ggufName = regexp.MustCompile(`^(?:blk\.(\d+)\.)?(.+?)(\.weight|\.bias)?$`)

// rename gives a tensor's safetensors name, or "" if it has none.
func (t *translation) rename(stored string) string {
	parts := ggufName.FindStringSubmatch(stored)
	if parts == nil {
		return ""
	}
	stem, suffix := parts[2], parts[3]
	under := func(prefix string, usual map[string]string) string {
		for _, names := range []map[string]string{architectures[t.architecture].tensors, usual} {
			name, whole := names[stem+suffix]
			if name = cmp.Or(name, names[stem]); name == "" {
				continue
			}
			if !whole {
				name += suffix
			}
			if rooted, ok := strings.CutPrefix(name, "/"); ok {
				return rooted
			}
			return prefix + name
		}
		return ""
	}
	prefix := "model."
	if t.architecture == "dflash" || t.architecture == "eagle3" || stem == "output" {
		prefix = ""
	}
	layer, err := strconv.Atoi(parts[1])
	inLayer := fmt.Sprint(prefix, "layers.", layer, ".")
	switch {
	case t.architecture == "eagle3" && err != nil:
		return cmp.Or(under(prefix, eagleNames), under(prefix, outerNames))
	case t.architecture == "eagle3":
		return cmp.Or(under(inLayer, eagleNames), under(inLayer, layerNames))
	case err != nil:
		return under(prefix, outerNames)
	case layer >= t.layers && layer < t.layers+t.extraLayers:
		return cmp.Or(under(fmt.Sprint("mtp.layers.", layer-t.layers, "."), layerNames), under("mtp.", multiTokenNames))
	case t.delta != deltaNet{}:
		return cmp.Or(under(inLayer, layerNames), under(inLayer+"linear_attn.", deltaNames))
	default:
		return under(inLayer, layerNames)
	}
}

func (t *translation) translateTensors(into tensorSet) error {
	for _, name := range t.stored.names() {
		if name == ropeFactorsName {
			continue // now part of the config
		}
		tensor := t.stored[name]
		if tensor.Name = t.rename(name); tensor.Name == "" {
			return fmt.Errorf("tensor %q belongs to a variant of %s that is not supported", name, t.architecture)
		}
		tensor, err := t.restoreLayout(tensor)
		switch {
		case err != nil:
		case strings.Contains(tensor.Name, "*"):
			err = addExperts(into, tensor)
		default:
			err = into.add(tensor)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreLayout undoes what llama.cpp's tools did to a tensor.
func (t *translation) restoreLayout(tensor weight.Tensor) (weight.Tensor, error) {
	name := tensor.Name
	switch {
	case (t.architecture == "llama" || t.architecture == "eagle3") && (strings.Contains(name, ".q_proj.") || strings.Contains(name, ".k_proj.")):
		return splitPairs(tensor, t.headSize)
	case name == "d2t":
		return idsToOffsets(tensor)
	case name == "confidence_head.proj.weight", strings.HasSuffix(name, ".shared_expert_gate.weight"):
		tensor.Shape = []int{tensor.Rows(), tensor.Cols()} // quantising drops an outer axis of 1
	case t.delta != deltaNet{}:
		return t.delta.restore(tensor)
	}
	return tensor, nil
}

// addExperts adds each matrix of a stack under its own name.
func addExperts(into tensorSet, stack weight.Tensor) error {
	names := []string{stack.Name}
	if before, after, fused := strings.Cut(stack.Name, "gate_up_proj"); fused {
		names = []string{before + "gate_proj" + after, before + "up_proj" + after}
	}
	if len(stack.Shape) != 3 || stack.Shape[1]%len(names) != 0 {
		return damaged("tensor %q has shape %v, which is no stack of matrices", stack.Name, stack.Shape)
	}
	rows := stack.Shape[1] / len(names)
	for i := range stack.Shape[0] * len(names) {
		expert := stack.Slice(i*rows, rows)
		expert.Name = strings.Replace(names[i%len(names)], "*", fmt.Sprint(i/len(names)), 1)
		if err := into.add(expert); err != nil {
			return err
		}
	}
	return nil
}

// splitPairs reorders the output channels of a matrix or a bias. In each head, GGUF's Llama puts the two
// channels that RoPE rotates together side by side; transformers puts them half a head apart.
func splitPairs(t weight.Tensor, headSize int) (weight.Tensor, error) {
	channels := t
	if len(t.Shape) == 1 {
		channels.Shape = []int{t.Cols(), 1}
	}
	if headSize%2 != 0 || channels.Rows()%headSize != 0 || channels.Cols()%t.Encoding.BlockSize() != 0 {
		return t, damaged("tensor %q (%v %v) does not divide into heads of size %d", t.Name, t.Encoding, t.Shape, headSize)
	}
	t.Data = reorderRows(channels, func(channel int) int {
		i, half := channel%headSize, headSize/2
		return channel - i + i%half*2 + i/half
	}).Data
	return t, nil
}

// reorderRows returns a tensor whose row i is t's row source(i). Rows that stay together are read at once.
func reorderRows(t weight.Tensor, source func(row int) int) weight.Tensor {
	size := t.RowBytes()
	return weight.Computed(t.Name, t.Encoding, t.Shape, func(dst []byte, row int) error {
		for len(dst) > 0 {
			first, n := source(row), 1
			for n*size < len(dst) && source(row+n) == first+n {
				n++
			}
			if err := t.ReadRows(dst[:n*size], first); err != nil {
				return err
			}
			dst, row = dst[n*size:], row+n
		}
		return nil
	})
}
