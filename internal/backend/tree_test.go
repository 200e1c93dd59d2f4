package backend

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDepthsAndPaths(t *testing.T) {
	span := Span{Length: 100, Parents: []int{-1, 0, 0, 2, 1, 3}}
	assert.Equal(t, []int{0, 1, 1, 2, 2, 3}, span.Depths([]int{9, 9}))
	slots := make([]int32, 4)
	span.PathSlots(slots, 5)
	assert.Equal(t, []int32{100, 102, 103, 105}, slots)
	span.PathSlots(slots[:2], 4)
	assert.Equal(t, []int32{101, 104}, slots[:2])
}
