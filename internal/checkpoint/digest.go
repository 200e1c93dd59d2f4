package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

const (
	samplesPerTensor = 4
	sampleBytes      = 1024
)

// Digest identifies the config and the weights, wherever they lie and however they are sharded. It reads every
// tensor's description but only samples of its bytes, so it notices another revision or training step, not a flipped bit.
func (c *Checkpoint) Digest() (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %v\n", c.Config, c.EndTokens)
	buffer := make([]byte, sampleBytes)
	tensors := c.stored // A sample of a joined tensor may take all of it to be read.
	if tensors == nil {
		tensors = c.tensors
	}
	for _, name := range tensors.names() {
		t := tensors[name]
		fmt.Fprintf(hash, "%q %v %v\n", name, t.Encoding, t.Shape)
		size := t.Rows() * t.RowBytes()
		sample := buffer[:min(size, sampleBytes)]
		for i := range samplesPerTensor {
			offset := (size - len(sample)) * i / (samplesPerTensor - 1)
			if n, err := t.Data.ReadAt(sample, int64(offset)); n < len(sample) {
				return "", fmt.Errorf("%s: reading tensor %q: %w", c.Name, name, err)
			}
			hash.Write(sample)
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
