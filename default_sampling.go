package specdec

import (
	"fmt"
	"maps"
	"math"
)

// DefaultSampling returns s with the settings that the model's generation_config.json gives, or that a GGUF file has
// kept of it. do_sample set to false means greedy, and set to true it means temperature 1 unless one is given.
//
// It also names the settings that it leaves out because Sampling has no member for them, such as num_beams.
func (m *Model) DefaultSampling(s Sampling) (_ Sampling, leftOut []string, _ error) {
	given := m.sampling
	if m.samplingErr != nil {
		return s, nil, m.samplingErr
	}
	if given.Samples != nil {
		s.Temperature = 1
	}
	for member, value := range map[*float64]*float64{
		&s.Temperature: given.Temperature, &s.TopP: given.TopP, &s.MinP: given.MinP, &s.RepetitionPenalty: given.RepetitionPenalty,
		&s.PresencePenalty: given.PresencePenalty, &s.FrequencyPenalty: given.FrequencyPenalty,
	} {
		if value != nil {
			*member = *value
		}
	}
	if given.Samples != nil && !*given.Samples {
		s.Temperature = 0
	}
	if given.TopK != nil {
		s.TopK = int(min(max(*given.TopK, 0), math.MaxInt32)) // Some files switch it off with -1.
	}
	if given.TopP != nil && *given.TopP == 0 { // It leaves the best token alone, whereas our zero has no effect.
		s.TopK = 1
	}
	if s.RepetitionPenalty == 1 {
		s.RepetitionPenalty = 0
	}
	if err := s.Check(); err != nil {
		return s, nil, fmt.Errorf("the sampling settings of %s: %s", m.Name, err.Error()) // The fault is not a request's.
	}
	return s, given.Others, nil
}

// bans are the logit bias that a checkpoint's suppress_tokens ask for. They hold with any sampling, since Gemma 4 12B
// writes those tokens in the middle of words even when it is greedy.
type bans map[int32]float32

func newBans(tokens []int64, vocabulary int) bans {
	b := bans{}
	for _, token := range tokens {
		if token >= 0 && token < int64(vocabulary) {
			b[int32(token)] = float32(math.Inf(-1))
		}
	}
	return b
}

// with adds a request's own bias, which wins.
func (b bans) with(bias map[int32]float32) map[int32]float32 {
	if len(b) == 0 {
		return bias
	}
	both := maps.Clone(b)
	maps.Copy(both, bias)
	return both
}
