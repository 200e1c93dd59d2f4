// Command packdrafter writes a trained drafter's weights in the form that package bundled embeds: its matrices in
// 8 bits, and without copies of the target's embedding and head.
//
//	go run ./tools/packdrafter FOLDER > cmd/specdec/bundled/model.safetensors
package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"log"
	"os"

	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/weight"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: packdrafter FOLDER")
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
	if adapted.RecordOf(files.Config).Version != 0 {
		return errors.New("an adapted drafter needs its own embedding and head; pack its map with packmap")
	}
	tensors := map[string]weight.Tensor{}
	for _, name := range files.Names() {
		switch t, _ := files.Tensor(name); {
		case name == "embed_tokens.weight" || name == "lm_head.weight":
		case t.Rows() == 1 || t.Cols()%weight.BlockValues != 0:
			tensors[name] = t
		default:
			if tensors[name], tensors[name+"_scale"], err = quantise(t); err != nil {
				return err
			}
		}
	}
	out := bufio.NewWriter(os.Stdout)
	return cmp.Or(checkpoint.WriteSafetensors(out, tensors), out.Flush())
}

// quantise gives a matrix the layout of compressed-tensors' INT8, with a scale for every block.
func quantise(t weight.Tensor) (levels, scales weight.Tensor, err error) {
	values, err := t.Floats()
	if err != nil {
		return levels, scales, err
	}
	signed, steps := make([]byte, len(values)), make([]float32, len(values)/weight.BlockValues)
	weight.SearchingQuantizer(8).Quantize(signed, steps, values)
	for i := range signed {
		signed[i] ^= 0x80
	}
	var halves []byte
	for _, step := range steps {
		halves = binary.LittleEndian.AppendUint16(halves, weight.ToF16(step))
	}
	return weight.Tensor{Encoding: weight.I8, Shape: t.Shape, Data: bytes.NewReader(signed)},
		weight.Tensor{Encoding: weight.F16, Shape: []int{t.Rows(), len(steps) / t.Rows()}, Data: bytes.NewReader(halves)}, nil
}
