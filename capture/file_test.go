package capture

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Python's safetensors reads this sample as the values in writeSample.
const sampleFile = "testdata/v1/states.safetensors"

func writeSample(t *testing.T, path string) {
	states, err := New([]int{1, 4, 9}, 3, []float32{1, 2, 3, 0, 0, 0, 4, 5, 6, -1, -2, -3, 0, 0, 0, -4, -5, 0.5})
	require.NoError(t, err)
	w, err := Create(path, []int{9, 1}, 3)
	require.NoError(t, err)
	defer w.Discard()
	require.NoError(t, w.Write([]int32{7, 151643}, states))
	require.NoError(t, w.Write(nil, States{}))
	require.NoFileExists(t, path, "it is not complete yet")
	require.NoError(t, w.Close())
}

func TestWriterGivesTheSampleOfVersion1(t *testing.T) {
	path := filepath.Join(t.TempDir(), "states.safetensors")
	writeSample(t, path)
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	want, err := os.ReadFile(sampleFile)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestWriterRefusesStatesThatDoNotFitAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	states, err := New([]int{1}, 2, []float32{1, 2})
	require.NoError(t, err)
	w, err := Create(filepath.Join(dir, "x"), []int{2}, 2)
	require.NoError(t, err)
	assert.ErrorContains(t, w.Write([]int32{1, 2}, states), "2 tokens came with the states of 1")
	assert.ErrorContains(t, w.Write([]int32{1}, states), "lack layer 2")
	w.Discard()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestReadRefusesEveryCutAndANewerVersion(t *testing.T) {
	sample, err := os.ReadFile(sampleFile)
	require.NoError(t, err)
	for size := range len(sample) {
		_, _, err := read(bytes.NewReader(sample[:size]), int64(size))
		require.ErrorContains(t, err, "cut short")
	}
	newer := bytes.Replace(sample, []byte(`"version":"1"`), []byte(`"version":"3"`), 1)
	_, _, err = read(bytes.NewReader(newer), int64(len(newer)))
	assert.ErrorContains(t, err, "use a newer specdec")
}

func FuzzRead(f *testing.F) {
	sample, err := os.ReadFile(sampleFile)
	require.NoError(f, err)
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		if tokens, states, err := read(bytes.NewReader(data), int64(len(data))); err == nil {
			require.Len(t, tokens, states.Len())
		}
	})
}

func ExampleReadFile() {
	tokens, states, err := ReadFile("testdata/v1/states.safetensors")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tokens, states.Layers(), states.At(0, 9), states.At(1, 1))
	// Output: [7 151643] [9 1] [4 5 6] [-1 -2 -3]
}
