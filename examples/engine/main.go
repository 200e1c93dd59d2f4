// Command engine streams an answer from the library's Engine.
//
//	go run ./examples/engine "Write a Python function that merges two sorted lists."
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cmd/specdec/bundled"
)

func main() {
	model := flag.String("model", bundled.Model, "a Hugging Face name, a folder or a GGUF file")
	drafter := flag.String("draft", specdec.DraftAuto, "a drafter's name or folder, or ngram")
	flag.Parse()
	if err := run(context.Background(), *model, *drafter, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, model, drafter, prompt string) error {
	engine, err := specdec.Open(ctx, model, specdec.Options{Draft: drafter, Catalog: bundled.Find})
	if err != nil {
		return err
	}
	defer engine.Close()

	for chunk, err := range engine.Generate(ctx, specdec.Request{Prompt: prompt, MaxTokens: 128}) {
		if err != nil {
			return err
		}
		if fmt.Print(chunk.Text); chunk.Result != nil {
			fmt.Printf("\n%.2f tokens a round\n", chunk.Result.Stats.AcceptanceLength())
		}
	}
	return nil
}
