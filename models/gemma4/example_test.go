package gemma4_test

import (
	"fmt"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/models/gemma4"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleModelInner_CallCapturing() {
	device := must(cpu.New(cpu.Options{}))
	defer device.Close()
	// This folder holds a small random model. Any Gemma 4 checkpoint will do.
	source := must(models.Open("../../internal/fixture/testdata/gemma4", models.Options{Device: device}))
	defer source.Close()
	model := must(gemma4.New(source))
	defer model.Close()

	history := model.Inner.NewCache()
	defer history.Close()
	for _, tokens := range [][]int32{{11, 12, 13}, {14}} {
		hidden, states, err := model.Inner.CallCapturing(tokens, history, []int{2, 0})
		if err != nil {
			panic(err)
		}
		fmt.Println(len(hidden)/states.Hidden(), "of", history.Len(), "tokens: layers", states.Layers(), "of size", len(states.At(0, 2)))
	}
	// Output:
	// 3 of 3 tokens: layers [2 0] of size 32
	// 1 of 4 tokens: layers [2 0] of size 32
}
