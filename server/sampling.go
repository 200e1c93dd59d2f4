package server

import (
	"maps"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/specdec/specdec"
)

func readSampling(f fields, s specdec.Sampling) specdec.Sampling {
	f.number("temperature", &s.Temperature)
	f.number("min_p", &s.MinP)
	f.number("presence_penalty", &s.PresencePenalty)
	f.number("frequency_penalty", &s.FrequencyPenalty)
	if f.integer("top_k", &s.TopK); s.TopK == -1 { // vLLM's "off"
		s.TopK = 0
	}
	if f.number("top_p", &s.TopP) && s.TopP == 0 { // to the Engine, 0 is "off"
		s.TopK = 1
	}
	for _, name := range [...]string{"repeat_penalty", "repetition_penalty"} {
		if f.number(name, &s.RepetitionPenalty) {
			f.require(s.RepetitionPenalty > 0, name, "must be above 0; 1 has no effect")
		}
	}
	s.Seed, s.LogitBias = readSeed(f), readBias(f, s.LogitBias)

	// Other servers' samplers are fine while they are switched off.
	for _, name := range [...]string{"top_a", "mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "min_keep"} {
		f.tolerate(name, "0")
	}
	for _, name := range [...]string{"typical_p", "tfs_z", "length_penalty"} {
		f.tolerate(name, "1")
	}
	f.tolerate("repeat_last_n", "-1") // the whole text
	f.tolerate("use_beam_search", "false")
	return s
}

// readSeed draws a seed if there is none, or -1, by which clients of llama.cpp and Ollama ask for that.
func readSeed(f fields) uint64 {
	digits := strings.TrimSuffix(string(f.take("seed")), ".0") // a float64 would round a large seed
	if digits == "" || digits == "-1" {
		return rand.Uint64()
	}
	if signed, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return uint64(signed)
	}
	seed, err := strconv.ParseUint(digits, 10, 64)
	f.require(err == nil, "seed", "must be a 64-bit integer")
	return seed
}

func readBias(f fields, defaults map[int32]float32) map[int32]float32 {
	const kind = "an object from token ids to numbers between -100 and 100"
	var given map[int32]*float32
	if !f.read("logit_bias", &given, kind) {
		return defaults
	}
	biases := map[int32]float32{}
	maps.Copy(biases, defaults)
	for token, bias := range given {
		if f.require(bias != nil && math.Abs(float64(*bias)) <= 100, "logit_bias", "must be %s", kind); bias != nil {
			biases[token] = *bias
		}
	}
	return biases
}
