package bench

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

const (
	blockValues = 32
	poolBlocks  = 16381 // prime, so that rows of any length fall out of step with the pool
	largest     = 0.03  // a weight's magnitude

	mxfp4Exponent = 127 - 8 // the largest level, 6, is then about largest
)

// randomSource is a checkpoint that has whatever tensors a model asks for.
func randomSource(name string, c config, options models.Options) (*models.Source, error) {
	w := randomWeights{pools: map[weight.Encoding][]byte{}}
	var format backend.Format
	switch options.Quant {
	case models.Stored, models.BF16:
		format, w.matrix, w.head = backend.BF16, weight.BF16, weight.BF16
	case models.F32:
		format, w.matrix, w.head = backend.F32, weight.F32, weight.F32
	case models.Q8: // a device may round to blocks that it multiplies faster than stored ones
		format, w.matrix, w.head = backend.Q8, weight.BF16, weight.BF16
	case models.FP8:
		format, w.matrix, w.head = backend.FP8, weight.BF16, weight.BF16
	case models.Q4: // no real head is stored in 4 bits, and a device may keep it finer
		format, w.matrix, w.head = backend.Q4, weight.Q4Zero, weight.BF16
	default:
		return nil, fmt.Errorf("unknown weight format %q: use f32, bf16, fp8, q8 or q4", options.Quant)
	}
	if w.experts = w.matrix; options.Quant == models.Q4 && c["model_type"] == "gpt_oss" {
		w.experts = weight.MXFP4 // as they are released
	}
	text, err := json.Marshal(c)
	return opaque.New[models.Source](load.Source{
		Name: name, Config: text, Tensors: noTensors{}, Invent: w.tensor,
		Device: backend.Of(options.Device), Format: format, Rollback: options.Rollback, Buckets: options.Buckets,
	}), err
}

// randomWeights are cut from small pools, so that making them costs next to nothing.
type randomWeights struct {
	matrix, head, experts weight.Encoding
	pools                 map[weight.Encoding][]byte
}

func (w randomWeights) tensor(name string, shape []int) weight.Tensor {
	t := weight.Tensor{Name: name, Encoding: w.matrix, Shape: shape}
	switch {
	case len(shape) == 1:
		t.Encoding, t.Data = weight.F32, cycle{bytes: binary.LittleEndian.AppendUint32(nil, math.Float32bits(1))}
		return t
	case t.Cols()%blockValues != 0:
		t.Encoding = weight.F32
	case strings.Contains(name, "embed_tokens") || strings.Contains(name, "lm_head"):
		t.Encoding = w.head
	case strings.Contains(name, ".experts."):
		t.Encoding = w.experts
	}
	if w.pools[t.Encoding] == nil {
		w.pools[t.Encoding] = newPool(t.Encoding)
	}
	block := int(crc32.ChecksumIEEE([]byte(name)) % poolBlocks)
	t.Data = cycle{w.pools[t.Encoding], t.Encoding.Bytes(block * blockValues)}
	return t
}

func newPool(encoding weight.Encoding) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	uniform := func() float32 { return largest * (2*random.Float32() - 1) }
	var pool []byte
	for i := range poolBlocks * blockValues / encoding.BlockSize() {
		sign := float32(1 - i%2*2) // levels are not symmetric, and a mean would make all rows alike
		switch encoding {
		case weight.F32:
			pool = binary.LittleEndian.AppendUint32(pool, math.Float32bits(uniform()))
		case weight.BF16:
			pool = binary.LittleEndian.AppendUint16(pool, weight.ToBF16(uniform()))
		case weight.MXFP4:
			pool = appendLevels(append(pool, mxfp4Exponent), random)
		default:
			pool = appendLevels(binary.LittleEndian.AppendUint16(pool, weight.ToF16(sign*largest/8)), random)
		}
	}
	return pool
}

// appendLevels adds a block's 4-bit levels.
func appendLevels(pool []byte, random *rand.Rand) []byte {
	for range blockValues / 2 {
		pool = append(pool, byte(random.Uint32()))
	}
	return pool
}

// A cycle reads as its bytes repeated without end, from start on.
type cycle struct {
	bytes []byte
	start int
}

func (c cycle) ReadAt(dst []byte, offset int64) (int, error) {
	done := copy(dst, c.bytes[(offset+int64(c.start))%int64(len(c.bytes)):])
	for done < len(dst) {
		done += copy(dst[done:], c.bytes)
	}
	return done, nil
}

type noTensors struct{}

func (noTensors) Tensor(string) (weight.Tensor, bool) { return weight.Tensor{}, false }
func (noTensors) Names() []string                     { return nil }
func (noTensors) Close() error                        { return nil }
