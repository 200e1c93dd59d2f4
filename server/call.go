package server

import (
	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/chatformat"
)

// The limits of one call.
const (
	maxTopLogprobs = 20
	maxMessages    = 4096
	maxParts       = 4096 // of a message
	maxTools       = 512
)

// A call is one HTTP request for text, in no protocol's terms. A protocol reads its body into one, and has a reply
// that renders the answer.
type call struct {
	model   string          // the name that the answer gives
	request specdec.Request // what its choices share
	copies  int             // choices in a row that share a prompt
	stream  bool
	// fieldNames says which field set a member of request, where snakeCase would not.
	fieldNames map[string]string
	reply      func(*answer) reply

	// A chat has these in place of a prompt.
	conversation chat.Conversation
	tools        []chatformat.Tool
	toolSources  map[string]toolSource // by the name that the model sees
	choice       chatformat.Choice
	thinking     thinking

	// add and converse fill these.
	requests []specdec.Request // one for each choice
	reading  chatformat.Reading
}

// readCall reads the fields that all protocols have. promptField names the one that holds the prompt.
func (s *Server) readCall(f fields, promptField string) *call {
	defaults := &s.options.Defaults
	c := &call{model: s.readModel(f), copies: 1, fieldNames: map[string]string{
		"Prompt": promptField, "Tokens": promptField, "Messages": promptField,
		"Hint": "prediction.content", "StopTokens": "stop_token_ids", "IgnoreEnd": "ignore_eos",
	}}
	c.request = specdec.Request{
		MaxTokens: defaults.MaxTokens, Stop: defaults.Stop, StopTokens: defaults.StopTokens,
		Speculation: defaults.Speculation, Sampling: readSampling(f, defaults.Sampling),
	}
	f.flag("stream", &c.stream)
	f.flag("ignore_eos", &c.request.IgnoreEnd)
	f.integer("min_tokens", &c.request.MinTokens)
	f.tokens("stop_token_ids", &c.request.StopTokens)
	skip := true
	f.flag("skip_special_tokens", &skip)
	c.request.KeepSpecial = !skip
	salted := f.text("cache_salt", &c.request.CacheSalt)
	f.require(!salted || c.request.CacheSalt != "", "cache_salt", "must not be empty; leave it out to share with other clients")

	// These are labels, or advice on storage and scheduling.
	f.ignore("user", "safety_identifier", "request_id", "metadata", "client_metadata", "store", "service_tier", "keep_alive", "id_slot",
		"prompt_cache_key", "promptCacheKey", "prompt_cache_retention", "prompt_cache_options", "cache_prompt", "cache_control")
	return c
}

// readLimit reads the most tokens of the answer, under any of some names. -1 is llama.cpp's "no limit".
// It reports whether the limit is 0, which is a fault unless least is 0 too.
func (c *call) readLimit(f fields, least int, names ...string) (none bool) {
	for _, name := range names {
		var limit int
		if f.integer(name, &limit) {
			f.require(limit >= least || limit == -1, name, "must be %d or more, or -1 for no limit", least)
			c.request.MaxTokens, c.fieldNames["MaxTokens"], none = max(limit, 0), name, limit == 0
		}
	}
	return none
}

// readStops leaves out empty strings, which clients send for none.
func (c *call) readStops(f fields, name string) {
	if raw := f.take(name); raw != nil {
		stops, ok := oneOrMany[string](raw)
		f.require(ok, name, "must be a string or a list of strings")
		c.request.Stop, c.fieldNames["Stop"] = nonEmpty(stops), name
	}
}

// add asks for the call's copies of a prompt, which it encodes once. Their seeds count up from the request's.
func (c *call) add(model *specdec.Model, request specdec.Request) error {
	tokens, err := model.PromptTokens(request)
	if err != nil {
		return err
	}
	request.Tokens, request.Prompt = tokens, ""
	for range c.copies {
		c.requests = append(c.requests, request)
		request.Sampling.Seed++
	}
	return nil
}
