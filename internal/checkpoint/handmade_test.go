package checkpoint

import (
	"encoding/binary"
	"maps"
	"slices"
	"testing/fstest"
)

// A handmade is a GGUF file for what llama.cpp's tools do not write.
type handmade struct {
	keys    map[string]any
	tensors []ggufTensor
	data    []byte
}

// raw is a value's type and bytes, as they stand in the file.
type raw []any

func minimal(architecture string) *handmade {
	h := &handmade{keys: map[string]any{"general.architecture": architecture}}
	for key, value := range map[string]any{
		"block_count": 1, "embedding_length": 4, "attention.head_count": 1, "feed_forward_length": 4,
		"context_length": 8, "attention.layer_norm_rms_epsilon": 1e-5,
	} {
		h.set(architecture+"."+key, value)
	}
	return h.add("token_embd.weight", 2, 4)
}

func minimalDrafter() *handmade {
	return minimal("dflash").set("dflash.vocab_size", 2).set("tokenizer.ggml.mask_token_id", 1).
		set("dflash.target_layers", raw{typeList, typeInt8, uint64(2), int8(1), int8(5)})
}

func minimalHybrid() *handmade {
	h := minimal("qwen35")
	for key, value := range map[string]int{
		"block_count": 2, "nextn_predict_layers": 1,
		"ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 4, "ssm.state_size": 1, "ssm.conv_kernel": 2,
	} {
		h.set("qwen35."+key, value)
	}
	return h
}

func (h *handmade) set(key string, value any) *handmade {
	if h.keys[key] = value; value == nil {
		delete(h.keys, key)
	}
	return h
}

// add appends an F32 tensor of zeros that takes at most the alignment.
func (h *handmade) add(name string, shape ...int) *handmade {
	h.tensors = append(h.tensors, ggufTensor{name: name, shape: shape, offset: int64(len(h.data))})
	h.data = append(h.data, make([]byte, defaultAlignment)...)
	return h
}

func (h *handmade) change(last func(*ggufTensor)) *handmade {
	last(&h.tensors[len(h.tensors)-1])
	return h
}

func (h *handmade) bytes() []byte {
	fields := raw{[]byte(ggufMagic), 3, uint64(len(h.tensors)), uint64(len(h.keys))}
	for _, key := range slices.Sorted(maps.Keys(h.keys)) {
		fields = append(append(fields, key), typed(h.keys[key])...)
	}
	for _, t := range h.tensors {
		fields = append(fields, t.name, len(t.shape))
		for _, n := range slices.Backward(t.shape) {
			fields = append(fields, int64(n))
		}
		fields = append(fields, t.kind, t.offset)
	}
	header := fields.bytes()
	return slices.Concat(header, make([]byte, -len(header)&(defaultAlignment-1)), h.data)
}

func typed(value any) raw {
	switch value := value.(type) {
	case int:
		return raw{typeInt32, value}
	case float64:
		return raw{typeFloat32, float32(value)}
	case string:
		return raw{typeString, value}
	}
	return value.(raw)
}

func (r raw) bytes() (file []byte) {
	for _, field := range r {
		switch value := field.(type) {
		case int:
			field = int32(value)
		case string:
			file, field = binary.LittleEndian.AppendUint64(file, uint64(len(value))), []byte(value)
		}
		file, _ = binary.Append(file, binary.LittleEndian, field)
	}
	return file
}

func openBytes(file []byte) (*Checkpoint, error) {
	c := &Checkpoint{Name: "memory", tensors: tensorSet{}}
	return c.unlessFailed(c.readGGUF(fstest.MapFS{"m.gguf": {Data: file}}, "m.gguf"))
}
