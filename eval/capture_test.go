package eval

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
)

func TestCaptureKeepsTheChosenPositions(t *testing.T) {
	model, _ := newParrot(t)
	for _, answers := range []Answers{NoAnswers, GivenAnswers, GeneratedAnswers} {
		for _, positions := range []Positions{AllPositions, LastPosition, PromptPositions, AnswerPositions} {
			o := CaptureOptions{Job: smallJob(t, 3), Layers: []int{2, 0}, Answers: answers, Positions: positions}
			o.Suites[0].Prompts[1].Turns[0] = strings.Repeat("z", 300) // more than one chunk
			var notes []string
			o.Note = func(message string) { notes = append(notes, message) }
			summary, err := Capture(t.Context(), model, o)
			if answers == NoAnswers && positions == AnswerPositions {
				require.ErrorIs(t, err, ErrOptions)
				continue
			}
			require.NoError(t, err)
			entries := readEntries(t, o.Out)
			require.Len(t, entries, map[bool]int{true: 3, false: 4}[answers == NoAnswers])
			for _, e := range entries {
				first, end := 0, len(e.Tokens)
				switch positions {
				case LastPosition:
					first = end - 1
				case PromptPositions:
					end = e.PromptLength
				case AnswerPositions:
					first = e.PromptLength
				}
				requireParrotStates(t, filepath.Join(o.Out, e.File), e.Tokens, first, end)
				assert.Equal(t, []int{first, end - first}, []int{e.Start, e.Rows})
			}
			if answers != GeneratedAnswers {
				assert.Contains(t, notes[0], fmt.Sprintf(" in %d files: %d tokens", summary.Files, summary.Tokens))
			}
		}
	}
}

func requireParrotStates(t *testing.T, path string, text []int32, first, end int) {
	tokens, states, err := capture.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, text[first:end], tokens)
	var want []float32
	for position := first; position < end; position++ {
		want = append(want, float32(text[position]), float32(2000+position), float32(text[position]), float32(position))
	}
	require.Equal(t, want, states.AppendTo(nil))
}

func TestGivenAnswersFollowTheChatTemplate(t *testing.T) {
	model, _ := newParrot(t)
	o := CaptureOptions{Job: smallJob(t, 2), Layers: []int{0}, Answers: GivenAnswers}
	o.Suites[0].Prompts[1].Answers = nil
	summary, err := Capture(t.Context(), model, o)
	require.NoError(t, err)
	assert.Equal(t, []Skip{{"small", "p2", 1, "the suite gives no answer for it"}}, summary.Skipped)

	e := readEntries(t, o.Out)[1]
	prompt := "<|im_start|>user\nSay 1 again and again.<|im_end|>\n<|im_start|>assistant\nNo.<|im_end|>\n" +
		"<|im_start|>user\nOnce more.<|im_end|>\n<|im_start|>assistant\n"
	assert.Equal(t, model.Tokenizer.Encode(prompt), e.Tokens[:e.PromptLength])
	assert.Equal(t, model.Tokenizer.Encode("Never.<|im_end|>\n"), e.Tokens[e.PromptLength:])
	assert.JSONEq(t, `{"number":0}`, string(e.Source))
}

func TestCaptureResumesAndRefusesChanges(t *testing.T) {
	model, target := newParrot(t)
	o := CaptureOptions{Job: smallJob(t, 5), Layers: []int{1}}
	_, err := Capture(t.Context(), model, o)
	require.NoError(t, err)
	index := readFile(t, o.Out, indexFile)
	require.NoError(t, os.Remove(filepath.Join(o.Out, readEntries(t, o.Out)[0].File)))
	require.NoError(t, os.Truncate(filepath.Join(o.Out, indexFile), int64(len(index)-9)))

	*target = parrot{}
	summary, err := Capture(t.Context(), model, o)
	require.NoError(t, err)
	assert.Equal(t, 5, summary.Files)
	assert.Equal(t, 2, target.passes)
	assert.Equal(t, index, readFile(t, o.Out, indexFile))

	for want, layers := range map[string][]int{"the layers ([1], then [2])": {2}, "out of range": {3}, "twice": {1, 1}, "no layer": nil} {
		o.Layers = layers
		_, err = Capture(t.Context(), model, o)
		assert.ErrorContains(t, err, want)
	}
}

func TestCaptureRefusesToResumeWithOtherGivenAnswers(t *testing.T) {
	model, _ := newParrot(t)
	o := CaptureOptions{Job: smallJob(t, 3), Layers: []int{1}, Answers: GivenAnswers}
	for range 2 {
		_, err := Capture(t.Context(), model, o)
		require.NoError(t, err)
	}
	index := readFile(t, o.Out, indexFile)
	o.Suites[0].Prompts[2].Answers = []string{"Corrected."}
	_, err := Capture(t.Context(), model, o)
	require.ErrorContains(t, err, "differs in 1 given answer")
	assert.Equal(t, index, readFile(t, o.Out, indexFile))
}

func TestAResumedCaptureRepairsItsFilesAndKeepsTheOrder(t *testing.T) {
	model, _ := newParrot(t)
	for _, layout := range []Layout{"", SpeculatorsLayout} {
		o := CaptureOptions{Job: smallJob(t, 4), Layers: []int{1}, Answers: GeneratedAnswers, Layout: layout}
		_, err := Capture(t.Context(), model, o)
		require.NoError(t, err)
		index, path := readFile(t, o.Out, indexFile), filepath.Join(o.Out, readEntries(t, o.Out)[3].File)
		whole := readFile(t, path)
		require.NoError(t, os.Truncate(path, int64(len(whole)/2)))
		lines := strings.SplitAfter(index, "\n")
		require.NoError(t, os.WriteFile(filepath.Join(o.Out, indexFile), []byte(strings.Replace(index, lines[2], "", 1)), 0o666))

		_, err = Capture(t.Context(), model, o)
		require.NoError(t, err)
		assert.Equal(t, whole, readFile(t, path))
		assert.Equal(t, index, readFile(t, o.Out, indexFile))
	}
}

// tensor reads a safetensors file by its specification alone.
func tensor(t *testing.T, file, name string) (dtype string, shape []int, data []byte) {
	length := binary.LittleEndian.Uint64([]byte(file))
	var header map[string]struct {
		DType   string
		Shape   []int
		Offsets [2]int `json:"data_offsets"`
	}
	require.NoError(t, json.Unmarshal([]byte(file[8:][:length]), &header))
	entry := header[name]
	return entry.DType, entry.Shape, []byte(file[8+length:][entry.Offsets[0]:entry.Offsets[1]])
}

func TestACaptureInBF16WithTheFinalStateAndALossMask(t *testing.T) {
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Threads: 1})
	require.NoError(t, err)
	defer model.Close()
	o := CaptureOptions{Job: smallJob(t, 1), Layers: []int{2, 0}, Answers: GivenAnswers, BF16: true, Final: true, LossMask: true}
	_, err = Capture(t.Context(), model, o)
	require.NoError(t, err)
	e := readEntries(t, o.Out)[1]
	file := readFile(t, o.Out, e.File)
	final, states, err := model.CallCapturing(e.Tokens, nil, o.Layers)
	require.NoError(t, err)

	dtype, shape, data := tensor(t, file, "final_hidden_state")
	assert.Equal(t, []any{"BF16", []int{len(e.Tokens), states.Hidden()}, weight.AppendBF16(nil, final)}, []any{dtype, shape, data})
	_, _, data = tensor(t, file, "loss_mask")
	for i := range e.Tokens {
		assert.Equal(t, i >= e.PromptLength, binary.LittleEndian.Uint64(data[8*i:]) == 1)
	}
	tokens, rounded, err := capture.ReadFile(filepath.Join(o.Out, e.File))
	require.NoError(t, err)
	assert.Equal(t, e.Tokens, tokens)
	assert.Equal(t, weight.AppendBF16(nil, states.AppendTo(nil)), weight.AppendBF16(nil, rounded.AppendTo(nil)))
}
