// Package sample chooses tokens. Its randomness belongs to the position, so a seed gives the same text
// however the tokens before were reached.
package sample

import "math"

// Gumbel is standard Gumbel noise, always finite. Users store seeds, so its values must never change.
func Gumbel(seed uint64, position int, token int32) float64 {
	return KeyedGumbel(positionKey(seed, position), token)
}

// PositionKey stands for a seed and a position in KeyedGumbel, and in a device's copy of it.
func PositionKey(seed uint64, position int) uint64 { return positionKey(seed, position) }

// KeyedGumbel is Gumbel for a PositionKey.
func KeyedGumbel(key uint64, token int32) float64 {
	return gumbel(uniform(splitMix(key, uint64(token))))
}

func gumbel(u float64) float64 { return -math.Log(-math.Log(u)) }

// A position's key seeds a SplitMix64 stream, whose outputs are the tokens' numbers.
func positionKey(seed uint64, position int) uint64 {
	return splitMix(splitMix(seed, 0), uint64(position))
}

// uniform lies strictly between 0 and 1.
func uniform(random uint64) float64 { return (float64(int64(random>>12)) + 0.5) * 0x1p-52 }

// splitMix is output n of the SplitMix64 generator started at state.
func splitMix(state, n uint64) uint64 {
	z := state + (n+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
