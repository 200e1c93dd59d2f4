package checkpoint

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// ggufEncodings maps GGUF's tensor types.
var ggufEncodings = map[uint32]weight.Encoding{
	0: weight.F32, 1: weight.F16, 30: weight.BF16, 27: weight.I64,
	2: weight.Q4Zero, 3: weight.Q4One, 6: weight.Q5Zero, 7: weight.Q5One, 8: weight.Q8Zero,
	10: weight.Q2K, 11: weight.Q3K, 12: weight.Q4K, 13: weight.Q5K, 14: weight.Q6K,
	19: weight.IQ1S, 29: weight.IQ1M, 16: weight.IQ2XXS, 17: weight.IQ2XS, 22: weight.IQ2S,
	18: weight.IQ3XXS, 21: weight.IQ3S, 20: weight.IQ4NL, 23: weight.IQ4XS, 39: weight.MXFP4,
}

// otherEncodings names the types that published files have and we cannot decode.
var otherEncodings = map[uint32]string{34: "TQ1_0", 35: "TQ2_0", 40: "NVFP4", 41: "Q1_0", 42: "Q2_0"}

// readGGUF reads a file in the folder, and the other parts if it is split.
func (c *Checkpoint) readGGUF(folder fs.FS, name string) error {
	header, err := c.openGGUF(folder, name)
	if err != nil {
		return err
	}
	m := header.metadata
	parts, err := partNames(m, name)
	if err != nil {
		return err
	}
	t, err := newTranslation(m)
	if err != nil {
		return err
	}
	if err := header.addTo(t.stored); err != nil {
		return err
	}
	for i, part := range parts {
		if err := c.addPart(folder, part, int64(i+2), int64(len(parts)+1), t.stored); err != nil {
			return fmt.Errorf("its part %s: %w", part, err)
		}
	}
	c.metadata = m
	c.readEndTokens()
	if c.Config, err = t.config(); err != nil {
		return err
	}
	return t.translateTensors(c.tensors)
}

func (c *Checkpoint) openGGUF(folder fs.FS, name string) (*ggufHeader, error) {
	file, err := c.keepOpen(folder, name)
	if err != nil {
		return nil, err
	}
	return readGGUFHeader(file)
}

func (c *Checkpoint) addPart(folder fs.FS, name string, part, count int64, into tensorSet) error {
	header, err := c.openGGUF(folder, name)
	if err != nil {
		return err
	}
	if m := header.metadata; valueOr[int64](m, "split.no", 0) != part-1 || valueOr[int64](m, "split.count", 1) != count {
		return fmt.Errorf("is not part %d of %d; download it again", part, count)
	}
	return header.addTo(into)
}

// partNames lists the files that follow the first part of a split model.
func partNames(m *metadata, first string) ([]string, error) {
	count := valueOr[int64](m, "split.count", 1)
	if count <= 1 {
		return nil, nil
	}
	suffix := func(part int64) string { return fmt.Sprintf("-%05d-of-%05d.gguf", part, count) }
	if part := valueOr[int64](m, "split.no", 0); part != 0 {
		return nil, fmt.Errorf("is part %d of %d; name the first part, which must end in %s", part+1, count, suffix(1))
	}
	stem, ok := strings.CutSuffix(first, suffix(1))
	if !ok || count > 99999 {
		return nil, fmt.Errorf("is the first of %d parts, which are found by their names; rename it to end in %s", count, suffix(1))
	}
	var names []string
	for part := range count - 1 {
		names = append(names, stem+suffix(part+2))
	}
	return names, nil
}

// addTo checks the file's tensors and adds them under their GGUF names.
func (h *ggufHeader) addTo(set tensorSet) error {
	extents := make([]extent, len(h.tensors))
	for i, t := range h.tensors {
		if err := checkName("a tensor", t.name); err != nil {
			return err
		}
		encoding, ok := ggufEncodings[t.kind]
		if !ok {
			kind, ok := otherEncodings[t.kind]
			if !ok {
				kind = fmt.Sprint(t.kind)
			}
			return fmt.Errorf("tensor %q has the unsupported type %s; use another file of the model, such as Q4_K_M", t.name, kind)
		}
		var err error
		if extents[i], err = newExtent(weight.Tensor{Name: t.name, Encoding: encoding, Shape: t.shape}, t.offset); err != nil {
			return err
		}
	}
	return set.place(extents, h.data, h.alignment)
}

func (c *Checkpoint) readEndTokens() {
	for _, role := range []string{"eos", "eot", "eom"} {
		c.addEndToken(c.metadata.tokenID(role))
	}
	// Converters keep one id of generation_config.json's list, so the others are known by their text, as in llama.cpp.
	tokens, _ := lookup[[]string](c.metadata, tokensKey)
	for _, text := range []string{
		"<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>", "<|end_of_text|>",
		"<|return|>", "<|call|>", "<turn|>", "<|tool_response>",
	} {
		c.addEndToken(int32(slices.Index(tokens, text)))
	}
	if slices.Contains(tokens, "<turn|>") { // Gemma 4 may name that as its eos.
		c.addEndToken(int32(slices.Index(tokens, "<eos>")))
	}
}
