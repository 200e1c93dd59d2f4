package server

import (
	"maps"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/specdec/specdec"
)

// The limits of one call.
const (
	maxTopLogprobs = 20
	maxMessages    = 4096
)

// A call is one HTTP request for text.
type call struct {
	requests    []specdec.Request // one for each choice
	copies      int               // choices in a row that share a prompt
	promptField string
	predicted   bool

	stream, tokenIDs         bool
	finalUsage, runningUsage bool // of a stream

	idPrefix, object string
	// render formats what a choice has gained. It sees each choice's chunks in order.
	render func(index int, chunk specdec.Chunk, first bool) choice
}

// readShared reads the fields that both endpoints have, and returns the request that they describe.
func (s *Server) readShared(f fields, c *call) specdec.Request {
	var model string
	f.text("model", &model)
	f.fail(s.checkModel(model))

	defaults := &s.options.Defaults
	request := specdec.Request{
		MaxTokens: defaults.MaxTokens, Speculation: defaults.Speculation, Sampling: readSampling(f, defaults.Sampling),
	}
	f.flag("ignore_eos", &request.IgnoreEnd)
	request.Hint, c.predicted = readPrediction(f)
	salted := f.text("cache_salt", &request.CacheSalt)
	f.require(!salted || request.CacheSalt != "", "cache_salt", "must not be empty; leave it out to share with other clients")
	if raw := f.take("stop"); raw != nil {
		var ok bool
		request.Stop, ok = oneOrMany[string](raw)
		f.require(ok, "stop", "must be a string or a list of strings")
	}

	c.copies = 1
	f.integer("n", &c.copies)
	f.require(c.copies >= 1 && c.copies <= s.options.MaxChoices, "n", "must be from 1 to %d", s.options.MaxChoices)
	f.flag("return_token_ids", &c.tokenIDs)
	f.flag("stream", &c.stream)
	streaming := f.object("stream_options", f.take("stream_options"))
	streaming.flag("include_usage", &c.finalUsage)
	streaming.flag("continuous_usage_stats", &c.runningUsage)
	streaming.tolerate("include_obfuscation", "false")
	streaming.finish()

	for _, label := range []string{"user", "safety_identifier", "prompt_cache_key"} {
		f.text(label, new(string)) // these ask for nothing
	}
	f.tolerate("response_format", `{"type":"text"}`)
	f.tolerate("min_tokens", "0")
	f.tolerate("skip_special_tokens", "true")
	f.tolerate("stop_token_ids", "[]")
	f.tolerate("include_stop_str_in_output", "false")
	f.tolerate("use_beam_search", "false")
	f.tolerate("best_of", strconv.Itoa(c.copies))
	return request
}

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
	if f.number("repetition_penalty", &s.RepetitionPenalty) {
		f.require(s.RepetitionPenalty > 0, "repetition_penalty", "must be above 0; 1 has no effect")
	}
	s.Seed, s.LogitBias = readSeed(f), readBias(f, s.LogitBias)
	return s
}

func readSeed(f fields) uint64 {
	raw := f.take("seed")
	if raw == nil {
		return rand.Uint64()
	}
	digits := strings.TrimSuffix(string(raw), ".0") // a float64 would round a large seed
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

// add asks for the call's copies of a prompt, which it encodes once. Their seeds count up from the request's.
func (c *call) add(model *specdec.Model, request specdec.Request) error {
	tokens, err := model.PromptTokens(request)
	if err != nil {
		return translate(err, c.promptField)
	}
	request.Tokens, request.Prompt, request.Messages = tokens, "", nil
	for range c.copies {
		c.requests = append(c.requests, request)
		request.Sampling.Seed++
	}
	return nil
}
