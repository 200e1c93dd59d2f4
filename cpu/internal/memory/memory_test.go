package memory

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBlocksAreZeroAlignedAndApart(t *testing.T) {
	var heap Heap
	defer heap.Close()
	random, live := rand.New(rand.NewPCG(1, 2)), map[byte]*Block{}
	for range 200 {
		mark := byte(1 + random.IntN(8))
		if old := live[mark]; old != nil {
			require.Equal(t, old.Bytes(), bytes.Count(old.Data, []byte{mark}))
			old.Free()
		}
		alloc, size := heap.Alloc, random.IntN(1<<random.IntN(23))
		if random.IntN(2) == 0 {
			alloc = heap.AllocShared
		}
		b, err := alloc(size)
		require.NoError(t, err)
		require.Equal(t, size, bytes.Count(b.Data, []byte{0}))
		require.Zero(t, Address(b.Data)%lineSize)
		copy(b.Data, bytes.Repeat([]byte{mark}, size))
		live[mark] = b
	}
}

func TestFreeingTwiceAndAfterCloseDoesNothing(t *testing.T) {
	var heap Heap
	for range 2 {
		first, err := heap.AllocShared(10)
		require.NoError(t, err)
		second, err := heap.AllocShared(10)
		require.NoError(t, err)
		first.Free()
		first.Free()
		second.Data[9] = 1
		heap.Close()
		second.Free()
		require.Nil(t, second.Data)
		require.Empty(t, heap.blocks)
	}
}

func TestImpossibleSizesAreErrors(t *testing.T) {
	var heap Heap
	for _, size := range []int{-1, math.MaxInt, math.MaxInt - 2*hugePage} {
		_, err := heap.AllocShared(size)
		require.Error(t, err, size)
	}
}

func TestScratchReusesItsMemory(t *testing.T) {
	first := Scratch([]float32(nil), 100)
	require.Len(t, first, 100)
	require.Zero(t, Address(As[byte](first))%lineSize)
	require.Same(t, &first[0], &Scratch(Scratch(first, 3), 100)[0])
}
