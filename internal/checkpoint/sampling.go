package checkpoint

import (
	"fmt"
	"io/fs"
	"slices"
)

// Sampling is how a model's makers say that it should be sampled. What they leave unsaid is nil.
type Sampling struct {
	Samples           *bool    `json:"do_sample"`
	Temperature       *float64 `json:"temperature"`
	TopK              *float64 `json:"top_k"`
	TopP              *float64 `json:"top_p"`
	MinP              *float64 `json:"min_p"`
	RepetitionPenalty *float64 `json:"repetition_penalty"`
	PresencePenalty   *float64 `json:"presence_penalty"`
	FrequencyPenalty  *float64 `json:"frequency_penalty"`

	// Others names the further settings that would change which tokens are chosen.
	Others []string `json:"-"`
}

// Sampling reads generation_config.json, or what a GGUF file has kept of it.
func (c *Checkpoint) Sampling() (s Sampling, err error) {
	if c.Files != nil && c.has(generationFile) {
		s, err = readSampling(c.Files)
	} else if c.metadata != nil {
		s, err = ggufSampling(&metadata{values: c.metadata.values})
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", c.Name, err)
	}
	return s, err
}

// Suppressed lists the tokens that the model must never write.
func (c *Checkpoint) Suppressed() (_ []int64, err error) {
	var given struct {
		Tokens []int64 `json:"suppress_tokens"`
	}
	if c.Files != nil && c.has(generationFile) {
		_, err = readJSON(c.Files, generationFile, &given)
	} else if c.metadata != nil {
		m := &metadata{values: c.metadata.values}
		given.Tokens = valueOr[[]int64](m, "tokenizer.ggml.suppress_tokens", nil)
		err = m.err
	}
	return given.Tokens, err
}

func readSampling(files fs.FS) (s Sampling, err error) {
	var all map[string]any
	if _, err := readJSON(files, generationFile, &s); err != nil {
		return s, err
	}
	if _, err := readJSON(files, generationFile, &all); err != nil {
		return s, err
	}
	for key, neutral := range map[string]any{
		"typical_p": 1.0, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0, "top_h": nil, "num_beams": 1.0, "penalty_alpha": 0.0,
		"no_repeat_ngram_size": 0.0, "min_length": 0.0, "min_new_tokens": 0.0, "guidance_scale": 1.0,
		"bad_words_ids": nil, "begin_suppress_tokens": nil, "sequence_bias": nil, "stop_strings": nil,
		"forced_bos_token_id": nil, "forced_eos_token_id": nil, "exponential_decay_length_penalty": nil,
	} {
		if value := all[key]; value != nil && value != neutral {
			s.Others = append(s.Others, key)
		}
	}
	slices.Sort(s.Others)
	return s, nil
}

func ggufSampling(m *metadata) (s Sampling, err error) {
	const prefix = "general.sampling."
	for key, into := range map[string]**float64{"temp": &s.Temperature, "top_p": &s.TopP, "min_p": &s.MinP, "penalty_repeat": &s.RepetitionPenalty} {
		if value, ok := lookup[float64](m, prefix+key); ok {
			// The file has the nearest float32 to what was written, and the same seed should give the same text.
			_, _ = fmt.Sscan(fmt.Sprint(float32(value)), &value)
			*into = &value
		}
	}
	if k, ok := lookup[int64](m, prefix+"top_k"); ok {
		s.TopK = new(float64(k))
	}
	for _, key := range []string{"mirostat", "penalty_last_n", "sequence", "xtc_probability"} {
		if _, ok := m.values[prefix+key]; ok {
			s.Others = append(s.Others, prefix+key)
		}
	}
	return s, m.err
}
