package checkpoint

import (
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLyingGGUFIsRefused(t *testing.T) {
	llama := func() *handmade { return minimal("llama") }
	for cause, h := range map[string]*handmade{
		"runs past the end of the file":       llama().set("x", raw{typeString, uint64(1 << 62)}),
		"claims 1099511627776 items":          llama().set("x", raw{typeList, typeString, uint64(1 << 40)}),
		"has a value of type 9":               llama().set("x", raw{typeList, typeList, uint64(1)}),
		"general.alignment is 0":              llama().set("general.alignment", 0),
		`"gemma3" is not supported in GGUF`:   minimal("gemma3"),
		`general.type is "adapter"`:           llama().set("general.type", "adapter"),
		"lacks the key llama.block_count":     llama().set("llama.block_count", nil),
		"llama.block_count is 2000000000":     llama().set("llama.block_count", 2000000000),
		"llama.attention.head_count is 0":     llama().set("llama.attention.head_count", 0),
		"llama.context_length holds text":     llama().set("llama.context_length", "long"),
		"eos_token_id holds text":             llama().set("tokenizer.ggml.eos_token_id", "</s>"),
		"llama.rope.freq_base is NaN":         llama().set("llama.rope.freq_base", math.NaN()),
		`is "longrope"`:                       llama().set("llama.rope.scaling.type", "longrope"),
		"llama.rope.dimension_count is 2":     llama().set("llama.rope.dimension_count", 2),
		"llama.expert_count is 8":             llama().set("llama.expert_count", 8),
		"rope_freqs.weight holds 0":           llama().add(ropeFactorsName, 2),
		"has 3 values for heads of size 4":    llama().add(ropeFactorsName, 3),
		"does not divide into heads":          llama().add("blk.0.attn_q.weight", 2, 4),
		"belongs to a variant":                llama().add("blk.0.ssm_a", 2),
		"is stored twice":                     llama().add("token_embd.weight", 2, 4),
		"no stack of matrices":                llama().add("blk.0.ffn_up_exps.weight", 2, 4),
		"characters that are not printed":     llama().add("a\nb", 1),
		"token_embd.weight is missing":        llama().change(func(t *ggufTensor) { t.name = "output.weight" }),
		"3 key heads, and 4 value heads":      minimalHybrid().set("qwen35.ssm.group_count", 3),
		"does not fit 4 value heads":          minimalHybrid().add("blk.0.ssm_a", 3),
		"nextn_predict_layers is 2, of 2":     minimalHybrid().set("qwen35.nextn_predict_layers", 2),
		"unsupported type TQ1_0":              llama().change(func(t *ggufTensor) { t.kind = 34 }),
		"not whole Q8_0 blocks":               llama().change(func(t *ggufTensor) { t.kind = 8 }),
		"but there are 32 bytes of data":      llama().change(func(t *ggufTensor) { t.shape = []int{1 << 18, 1 << 18} }),
		"impossible shape":                    llama().change(func(t *ggufTensor) { t.shape = []int{1 << 32, 1 << 32} }),
		"starts at offset 0 instead of 32":    llama().add("x", 1).change(func(t *ggufTensor) { t.offset = 0 }),
		"lacks the key dflash.target_layers":  minimalDrafter().set("dflash.target_layers", nil),
		"must be an I64 for each draft token": minimalDrafter().add("d2t", 2),
	} {
		t.Run(cause, func(t *testing.T) { assertRefused(t, write(t, t.TempDir(), "m.gguf", h.bytes()), cause) })
	}
}

func TestOtherVersionsOfGGUFAreNamed(t *testing.T) {
	file, dir := minimal("llama").bytes(), t.TempDir()
	assertRefused(t, write(t, dir, "old.gguf", replace(t, file, "GGUF\x03", "GGUF\x01")), "version 1 is not supported")
	assertRefused(t, write(t, dir, "big.gguf", replace(t, file, "GGUF\x03\x00\x00\x00", "GGUF\x00\x00\x00\x03")), "big-endian")
	open(t, write(t, dir, "2.gguf", replace(t, file, "GGUF\x03", "GGUF\x02")))
}

func TestCutOffGGUFIsRefused(t *testing.T) {
	whole := read(t, "testdata", "llama.gguf")
	for n := len(whole) - 1; n >= 0; n -= 1 + n/200 {
		_, err := openBytes(whole[:n])
		require.ErrorContains(t, err, "damaged or cut off", "at %d bytes", n)
	}
}

func TestSplitGGUFNeedsItsOwnPartsAndTheFirstsName(t *testing.T) {
	const first, second = "llama3-00001-of-00002.gguf", "llama3-00002-of-00002.gguf"
	assertRefused(t, filepath.Join("testdata", second), "is part 2 of 2; name the first part")
	dir := t.TempDir()
	assertRefused(t, write(t, dir, "renamed.gguf", read(t, "testdata", first)), "rename it to end in -00001-of-00002.gguf")
	path := write(t, dir, first, read(t, "testdata", first))
	assertRefused(t, path, "its part "+second)
	write(t, dir, second, minimal("llama").change(func(t *ggufTensor) { t.name = "blk.9.ffn_norm.weight" }).bytes())
	assertRefused(t, path, "is not part 2 of 2")
}

func TestDraftVocabularyBecomesOffsets(t *testing.T) {
	h := minimalDrafter().add("d2t", 3).change(func(t *ggufTensor) { t.kind = 27 })
	copy(h.data[defaultAlignment:], raw{int64(4), int64(5), int64(9)}.bytes())
	c, err := openBytes(h.bytes())
	require.NoError(t, err)
	assert.Equal(t, []float32{4, 4, 7}, floats(t, c, "d2t"))
	assert.Contains(t, string(c.Config), `"draft_vocab_size":3`)
	assert.Contains(t, string(c.Config), `"target_layer_ids":[0,4]`)
}

func TestEveryTypeOfMetadataKeepsItsValue(t *testing.T) {
	h := minimal("llama")
	want := map[string]any{}
	for key, c := range map[string][2]any{
		"u8": {raw{typeUint8, uint8(200)}, int64(200)}, "i8": {raw{typeInt8, int8(-2)}, int64(-2)},
		"u16": {raw{typeUint16, uint16(60000)}, int64(60000)}, "i16": {raw{typeInt16, int16(-300)}, int64(-300)},
		"u32": {raw{typeUint32, uint32(4e9)}, int64(4e9)}, "i32": {-70000, int64(-70000)},
		"u64": {raw{typeUint64, uint64(1e15)}, int64(1e15)}, "i64": {raw{typeInt64, int64(-1e15)}, int64(-1e15)},
		"f32": {1e-5, 1e-5}, "f64": {raw{typeFloat64, math.Pi}, math.Pi},
		"list": {raw{typeList, typeBool, uint64(2), true, false}, []bool{true, false}},
	} {
		h.set(key, c[0])
		want[key] = c[1]
	}
	c, err := openBytes(h.bytes())
	require.NoError(t, err)
	assert.Subset(t, c.metadata.values, want)

	_, err = openBytes(replace(t, h.bytes(), "u16", "i16"))
	assert.ErrorContains(t, err, `has the key "i16" twice`)
}

func TestSentencePieceMergesByScoreAndBeginsWithItsToken(t *testing.T) {
	tokens, scores := raw{typeList, typeString, uint64(6 + 256), "<s>", "▁", "a", "b", "▁a", "ab"}, [6 + 256]float32{4: -2, 5: -1}
	for b := range 256 {
		tokens = append(tokens, fmt.Sprintf("<0x%02X>", b))
	}
	c, err := openBytes(minimal("llama").set("tokenizer.ggml.model", "llama").set("tokenizer.ggml.bos_token_id", 0).
		set(tokensKey, tokens).set("tokenizer.ggml.scores", raw{typeList, typeFloat32, uint64(len(scores)), scores}).bytes())
	require.NoError(t, err)
	vocabulary, _, err := c.Tokenizer()
	require.NoError(t, err)
	assert.Equal(t, []int32{0, 1, 5}, vocabulary.Encode("ab", true))
}

func TestEndOfTurnIsFoundByItsText(t *testing.T) {
	h := minimal("llama").set(tokensKey, raw{typeList, typeString, uint64(3), "</s>", "<|im_end|>", "<|im_start|>"})
	c, err := openBytes(h.set("tokenizer.ggml.eos_token_id", 0).bytes())
	require.NoError(t, err)
	assert.Equal(t, []int32{0, 1}, c.EndTokens)
}

func TestGGUFWithoutVocabularyHasNoTokenizer(t *testing.T) {
	c, err := openBytes(minimal("qwen3").bytes())
	require.NoError(t, err)
	_, _, err = c.Tokenizer()
	assert.ErrorIs(t, err, ErrNoTokenizer)
}

func FuzzGGUF(f *testing.F) {
	f.Add(minimal("llama").add("blk.0.attn_q.bias", 4).
		set("tokenizer.ggml.model", "gpt2").set("tokenizer.ggml.pre", "smollm").set("tokenizer.ggml.bos_token_id", 0).
		set(tokensKey, raw{typeList, typeString, uint64(2), "a", "aa"}).
		set("tokenizer.ggml.merges", raw{typeList, typeString, uint64(1), "a a"}).bytes())
	f.Add(minimal("qwen3").set("qwen3.rope.scaling.type", "yarn").set("qwen3.rope.scaling.factor", 4.0).bytes())
	f.Add(minimal("qwen3moe").set("qwen3moe.expert_count", 2).set("qwen3moe.expert_used_count", 1).
		add("blk.0.ffn_up_exps.weight", 2, 1, 4).bytes())
	f.Add(minimalHybrid().add("blk.0.ssm_a", 4).add("blk.0.ssm_out.weight", 2, 4).add("blk.1.nextn.enorm.weight", 4).bytes())
	f.Add(minimalDrafter().set("dflash.attention.sliding_window", 4).add("markov_w1.weight", 2, 2).bytes())
	f.Fuzz(func(t *testing.T, file []byte) {
		c, err := openBytes(file)
		checkOutcome(t, c, err, len(file))
	})
}
