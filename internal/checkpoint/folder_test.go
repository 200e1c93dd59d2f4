package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
)

const (
	twoTensors = `{"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},` +
		`"b":{"dtype":"BF16","shape":[2],"data_offsets":[8,12]}}`
	twoTensorsData = "\x00\x00\x80\x3f\x00\x00\x00\xc0\x40\x40\x00\x3f" // 1, −2; 3, 0.5
	oneTensor      = `{"c":{"dtype":"F16","shape":[],"data_offsets":[0,2]}}`
	oneTensorData  = "\x00\x44" // 4
	twoShards      = `{"weight_map":{"a":"1.safetensors","b":"1.safetensors","c":"2.safetensors"}}`
)

func safetensors(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

type files map[string]string

func (f files) folder(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range f {
		write(t, dir, name, []byte(content))
	}
	return dir
}

func withConfig(config string) files {
	return files{configFile: config, weightsFile: safetensors(twoTensors, twoTensorsData)}
}

func withWeights(weights string) files { return files{configFile: "{}", weightsFile: weights} }

func withHeader(old, with string) files {
	return withWeights(safetensors(strings.Replace(twoTensors, old, with, 1), twoTensorsData))
}

func withIndex(index string) files {
	return files{
		configFile: "{}", indexFile: index,
		"1.safetensors": safetensors(twoTensors, twoTensorsData), "2.safetensors": safetensors(oneTensor, oneTensorData),
	}
}

func TestShardsAreJoined(t *testing.T) {
	c := open(t, withIndex(twoShards).folder(t))
	assert.Equal(t, []string{"a", "b", "c"}, c.Names())
	assert.Equal(t, []float32{1, -2, 3, 0.5, 4}, slices.Concat(floats(t, c, "a"), floats(t, c, "b"), floats(t, c, "c")))
}

func TestAnIndexAddsToASingleFileOnlyIfItListsIt(t *testing.T) {
	for index, want := range map[string][]string{
		`{"weight_map":{"a":"model.safetensors","c":"2.safetensors"}}`:       {"a", "b", "c"},
		`{"weight_map":{"a":"model.safetensors","c":"deleted.safetensors"}}`: {"a", "b"},
		twoShards: {"a", "b"},
		"{":       {"a", "b"},
	} {
		folder := withIndex(index)
		folder[weightsFile] = folder["1.safetensors"]
		assert.Equal(t, want, open(t, folder.folder(t)).Names(), index)
	}
}

func TestBadFoldersAreRefused(t *testing.T) {
	huge := "\x00\x00\x00\x00\x00\x01\x00\x00{}"
	lfs := "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
	for cause, folder := range map[string]files{
		"has no config.json; name a model's":    {},
		`name a GGUF file in it, such as "m.gg`: {"m.gguf": ""},
		`name its subfolder "snapshots/abc"`:    {"snapshots/abc/config.json": "{}"},
		"has no weights":                        {configFile: "{}"},
		"only pickled weights":                  {configFile: "{}", "pytorch_model.bin": "PK"},
		"download the missing file":             {configFile: "{}", "model-00001-of-00002.safetensors": ""},

		"config.json: not a JSON object":      withConfig("null"),
		"config.json: invalid JSON on line 1": withConfig("// mine\n{}"),
		"config.json: invalid JSON on line 2": withConfig("{\n\"a\": 1,}"),
		`quant_method "hqq"`:                  withConfig(`{"quantization_config":{"quant_method":"hqq"}}`),
		"eos_token_id must be":                withConfig(`{"eos_token_id":"</s>"}`),
		"text_config holds an unexpected":     withConfig(`{"text_config":3}`),

		"git lfs pull":                     withWeights(lfs),
		"has only 0 bytes":                 withWeights(""),
		"claims a header of 1099511627776": withWeights(huge),
		"is a pickle or a zip archive":     withWeights("PK\x03\x04 archive/data.pkl"),
		"but there are 11 bytes of data":   withWeights(safetensors(twoTensors, twoTensorsData[:11])),
		"2 bytes follow the last tensor":   withWeights(safetensors(twoTensors, twoTensorsData+"xx")),
		"header: invalid JSON":             withHeader("}}", "}"),
		"takes 8000000000 bytes":           withHeader("[1,2]", "[1000000000,2]"),
		"impossible shape [4294967296 42":  withHeader("[1,2]", "[4294967296,4294967296]"),
		"impossible shape [-1 -2]":         withHeader("[1,2]", "[-1,-2]"),
		"has 9 axes":                       withHeader("[1,2]", "[1,1,1,1,1,1,1,1,2]"),
		"starts at offset 4 instead of 8":  withHeader("[8,12]", "[4,8]"),
		"starts at offset -4":              withHeader("[8,12]", "[-4,0]"),
		"lacks a valid dtype":              withHeader("[8,12]", "[8]"),
		`unsupported dtype "C64"`:          withHeader("BF16", "C64"),
		"characters that are not printed":  withHeader(`"a"`, `"a\n\u001b[2J"`),
		"has a name of 5000 bytes":         withHeader(`"a"`, `"`+strings.Repeat("a", 5000)+`"`),

		"weight_map lists no tensors":     withIndex("{}"),
		"3.safetensors, which is missing": withIndex(`{"weight_map":{"a":"3.safetensors"}}`),
		"not a file inside the folder":    withIndex(`{"weight_map":{"a":"../1.safetensors"}}`),
		`2.safetensors lacks tensor "a"`:  withIndex(`{"weight_map":{"a":"2.safetensors"}}`),
		`tensor "c" is stored twice`: {
			configFile: "{}", indexFile: `{"weight_map":{"c":"1","d":"2"}}`,
			"1": safetensors(oneTensor, oneTensorData), "2": safetensors(oneTensor, oneTensorData),
		},
		"not a regular file": {configFile: "{}", weightsFile + "/x": ""},
	} {
		t.Run(cause, func(t *testing.T) { assertRefused(t, folder.folder(t), cause) })
	}
}

func TestPathsThatAreNoModelAreRefused(t *testing.T) {
	dir := withConfig("{}").folder(t)
	assertRefused(t, filepath.Join(dir, weightsFile), "name its folder")
	assertRefused(t, write(t, dir, "model.pt", []byte("\x80\x02ctorch")), "is a pickle or a zip archive")
	assertRefused(t, write(t, dir, "notes.txt", []byte("hello")), "not a GGUF file")
	_, err := Open(filepath.Join(dir, "absent"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestEveryCutOfSafetensorsIsRefused(t *testing.T) {
	whole := safetensors(twoTensors, twoTensorsData)
	for n := range len(whole) {
		_, err := OpenFS(fstest.MapFS{configFile: {Data: []byte("{}")}, weightsFile: {Data: []byte(whole[:n])}}, "cut")
		require.ErrorContains(t, err, "damaged or cut off", "at %d bytes", n)
	}
}

func TestConfigAsEditorsAndPythonWriteIt(t *testing.T) {
	const config = "{\r\n\"note\": \"é NaN\",\r\n\"limit\": [0, Infinity], \"eos_token_id\": 5}\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(config)
	require.NoError(t, err)
	for _, text := range []string{config, "\ufeff" + config, wide} {
		c := open(t, withConfig(text).folder(t))
		assert.JSONEq(t, `{"note": "é NaN", "limit": [0, "Infinity"], "eos_token_id": 5}`, string(c.Config))
	}
}

func TestEndTokensComeFromEveryConfig(t *testing.T) {
	folder := withConfig(`{"eos_token_id": null, "text_config": {"eos_token_id": 9}}`)
	folder[generationFile] = `{"eos_token_id": [7, -1, 9, 0]}`
	assert.Equal(t, []int32{7, 9, 0}, open(t, folder.folder(t)).EndTokens)
}

func TestFileCutAfterOpeningFailsTheRead(t *testing.T) {
	dir := withConfig("{}").folder(t)
	tensor, _ := open(t, dir).Tensor("b")
	require.NoError(t, os.Truncate(filepath.Join(dir, weightsFile), 20))
	_, err := tensor.Floats()
	assert.ErrorContains(t, err, "reading tensor b")
}

func TestDigestFollowsContentAndNotPlace(t *testing.T) {
	digest := func(f files) string {
		sum, err := open(t, f.folder(t)).Digest()
		require.NoError(t, err)
		return sum
	}
	whole := digest(withConfig("{}"))
	assert.Equal(t, whole, digest(withIndex(`{"weight_map":{"a":"1.safetensors"}}`)))
	assert.NotEqual(t, whole, digest(withConfig(`{"rope_theta":1}`)))
	assert.NotEqual(t, whole, digest(withWeights(safetensors(twoTensors, twoTensorsData[:11]+"x"))))
}

func TestMissingTokenizerIsToldFromABrokenOne(t *testing.T) {
	dir := fixture.Copy(t, "llama")
	write(t, dir, tokenizerFile, []byte("{"))
	_, _, err := open(t, dir).Tokenizer()
	require.ErrorContains(t, err, tokenizerFile)
	require.NotErrorIs(t, err, ErrNoTokenizer)

	require.NoError(t, os.Remove(filepath.Join(dir, tokenizerFile)))
	_, _, err = open(t, dir).Tokenizer()
	assert.ErrorIs(t, err, ErrNoTokenizer)
}

// checkOutcome requires one line of error, or a checkpoint whose every tensor reads and is within the file's size.
func checkOutcome(t *testing.T, c *Checkpoint, err error, fileBytes int) {
	if err != nil {
		assertOneLine(t, err)
		return
	}
	defer c.Close()
	require.True(t, json.Valid(c.Config))
	for _, name := range c.Names() {
		tensor, _ := c.Tensor(name)
		limit := fileBytes
		if tensor.Encoding == weight.Expanded || tensor.Encoding == tensor.Encoding.Unpacked() { // These are made of smaller tensors.
			limit *= 64
		}
		require.LessOrEqual(t, tensor.Rows()*tensor.RowBytes(), limit)
		floats(t, c, name)
	}
	if _, _, err := c.Tokenizer(); err != nil {
		assertOneLine(t, err)
	}
}

func FuzzSafetensors(f *testing.F) {
	f.Add(twoTensors, twoTensorsData)
	f.Add(oneTensor, oneTensorData)
	f.Fuzz(func(t *testing.T, header, data string) {
		for _, weights := range []string{safetensors(header, data), header + data} {
			c, err := OpenFS(fstest.MapFS{configFile: {Data: []byte("{}")}, weightsFile: {Data: []byte(weights)}}, "fuzz")
			checkOutcome(t, c, err, len(weights))
		}
	})
}

func FuzzFolder(f *testing.F) {
	f.Add(`{"eos_token_id":[1,2],"text_config":{"eos_token_id":3},"x":NaN}`, `{"eos_token_id":1}`, twoShards)
	f.Add("\ufeff"+`{"quantization_config":{"quant_method":"gptq"}}`, "{}", `{"weight_map":{"a":"../a"}}`)
	f.Fuzz(func(t *testing.T, config, generation, index string) {
		contents, folder := withIndex(index), fstest.MapFS{}
		contents[configFile], contents[generationFile] = config, generation
		for name, content := range contents {
			folder[name] = &fstest.MapFile{Data: []byte(content)}
		}
		c, err := OpenFS(folder, "fuzz")
		checkOutcome(t, c, err, len(twoTensorsData))
	})
}
