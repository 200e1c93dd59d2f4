// Command packmap writes the map of an adapted drafter in the form that package bundled embeds.
//
//	go run ./tools/packmap FOLDER > cmd/specdec/bundled/maps/TARGET.map
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/checkpoint"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: packmap FOLDER")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(folder string) error {
	files, err := checkpoint.Open(folder)
	if err != nil {
		return err
	}
	defer files.Close()
	var m adapted.Map
	if m.Record, err = adapted.Read(folder); err != nil {
		return err
	}
	if err := json.Unmarshal(files.Config, &m); err != nil {
		return err
	}
	m.Weights, _ = files.Tensor(adapted.MapName)
	m.Setup, m.TargetDigest = nil, "" // These tie a folder to one run and one copy of the target.
	packed, err := m.Pack()
	if err == nil {
		_, err = os.Stdout.Write(packed)
	}
	return err
}
