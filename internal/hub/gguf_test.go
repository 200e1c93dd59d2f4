package hub

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]name{
		"a/b:Q4_K_M":                            {repo: "a/b", tag: "Q4_K_M", revision: "main"},
		"a/b:Q4_K_M@refs/pr/1":                  {repo: "a/b", tag: "Q4_K_M", revision: "refs/pr/1"},
		"a/b@v1:UD-Q4_K_XL":                     {repo: "a/b", tag: "UD-Q4_K_XL", revision: "v1"},
		"hf.co/a/b:q8_0":                        {repo: "a/b", tag: "q8_0", revision: "main"},
		"https://huggingface.co/a/b/":           {repo: "a/b", revision: "main"},
		"https://huggingface.co/a/b/tree/v1":    {repo: "a/b", revision: "v1"},
		"huggingface.co/a/b/blob/v1/c/d.gguf":   {repo: "a/b", file: "c/d.gguf", revision: "v1"},
		"hf.co/a/b/resolve/v/d.gguf?download=1": {repo: "a/b", file: "d.gguf", revision: "v"},
	} {
		got, err := parseName(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"a/b:", "a/b:x:y", "a/b/c.gguf:Q4_0", "llama3:8b", `C:\models\a`, "https://example.com/a/b"} {
		_, err := parseName(text)
		assert.ErrorContains(t, err, "no such folder or file", text)
	}
}

// newGGUFMock serves files that are named as several publishers name theirs. Each holds its name.
func newGGUFMock(t *testing.T) *mockHub {
	m := newMock(t)
	m.files = map[string]string{}
	for _, file := range []string{
		"M-4B-Q4_K_M.gguf", "M-4B-UD-Q4_K_M.gguf", "M-4B-UD-Q4_K_XL.gguf", "M-4B-Q4_0.gguf", "M-4B-Q4_0_4_4.gguf", "M-4B.i1-IQ4_XS.gguf",
		"m-4b-q8_0.gguf", "mtp-M-4B-Q8_0.gguf", "BF16/M-4B-BF16-00001-of-00002.gguf", "BF16/M-4B-BF16-00002-of-00002.gguf",
		"a-Q2_K.gguf", "b-Q2_K.gguf", "Q6_K/model.gguf", "mmproj-F16.gguf", "imatrix_unsloth.gguf", "../Q5_0.gguf", "README.md",
	} {
		m.files[file] = file
	}
	return m
}

func TestATagPicksAGGUFFileOnlineAndOff(t *testing.T) {
	m := newGGUFMock(t)
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		for tag, file := range map[string]string{
			"Q4_K_M": "M-4B-Q4_K_M.gguf", "q4_k_m": "M-4B-Q4_K_M.gguf", "UD-Q4_K_M": "M-4B-UD-Q4_K_M.gguf", "Q4_K_XL": "M-4B-UD-Q4_K_XL.gguf",
			"Q4_0": "M-4B-Q4_0.gguf", "IQ4_XS": "M-4B.i1-IQ4_XS.gguf", "Q8_0": "m-4b-q8_0.gguf", "Q6_K": "Q6_K/model.gguf",
			"BF16": "BF16/M-4B-BF16-00001-of-00002.gguf", "a-Q2_K.gguf": "a-Q2_K.gguf",
		} {
			snapshot, warnings := resolveAloud(t, model+":"+tag)
			assert.Equal(t, Snapshot{Path: m.path("snapshots", mainCommit, file), Name: model, Revision: mainCommit}, snapshot)
			assert.Equal(t, file, read(t, snapshot.Path))
			assert.Equal(t, tag == "Q4_K_XL" || filepath.Ext(tag) != "", warnings != "", "%s: %s", tag, warnings)
		}
	}
	assert.Len(t, m.downloads, 10, "nine models, of which one has two parts")
	_, err := Resolve(t.Context(), model, nil)
	require.ErrorContains(t, err, "of its cached GGUF files, name one as in org/model:BF16")
}

func TestAnErrorListsTheGGUFFilesToChooseFrom(t *testing.T) {
	const all = "name one as in org/model:BF16 (the choices are :BF16, :Q4_0, :Q4_0_4_4, :Q4_K_M, :UD-Q4_K_M, :UD-Q4_K_XL, :IQ4_XS, :Q6_K, " +
		"/a-Q2_K.gguf, /b-Q2_K.gguf, :q8_0, /mtp-M-4B-Q8_0.gguf)"
	m := newGGUFMock(t)
	for _, hasConfig := range []bool{false, true} {
		if hasConfig {
			m.change(func() { m.files[configFile] = "{}" })
		}
		for ending, want := range map[string]string{
			"":        "its models are GGUF files; " + all,
			":Q4_K":   "it has no GGUF file for Q4_K; " + all,
			":F16":    "it has no GGUF file for F16; " + all,
			":Q5_0":   "it has no GGUF file for Q5_0; " + all,
			"/x.gguf": "it has no x.gguf; " + all,
			":Q2_K":   "it has 2 GGUF files for Q2_K; name one as in org/model/a-Q2_K.gguf (the choices are /a-Q2_K.gguf, /b-Q2_K.gguf)",
		} {
			_, err := ResolveWith(t.Context(), model+ending, Options{Accept: func([]byte) error { return assert.AnError }})
			assert.EqualError(t, err, "model "+model+ending+": "+want)
		}
	}
	assert.Empty(t, m.downloads)
}
