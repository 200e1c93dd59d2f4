package server

import (
	"net/http"
	"slices"
)

// promptTokens encodes a chat whether or not it fits the context, since clients count to find that out.
func (s *Server) promptTokens(c *call) ([]int32, error) {
	prompt, _, err := s.render(c)
	if err != nil {
		return nil, translate(err, c.fieldNames)
	}
	return s.vocabulary.Encode(prompt, false), nil
}

// tokenize takes vLLM's prompt or messages, or llama.cpp's content.
func (s *Server) tokenize(x *exchange, f fields) (err error) {
	c := s.readChatCall(f, "messages")
	var text string
	var special, spelled bool
	switch {
	case f.members["messages"] != nil:
		c.readChatPrompt(f)
		f.ignore("max_tokens", "max_completion_tokens", "n", "stop", "response_format", "stream_options") // They shape only the answer.
	case f.text("content", &text):
		f.flag("add_special", &special)
		f.tolerate("parse_special", "true")
		f.tolerate("with_pieces", "false")
	default:
		text, special = f.needText("prompt"), true
		f.flag("add_special_tokens", &special)
	}
	f.flag("return_token_strs", &spelled)
	if err := f.close(); err != nil {
		return err
	}
	var tokens []int32
	if len(c.conversation.Messages) == 0 {
		tokens = s.vocabulary.Encode(text, special)
	} else if tokens, err = s.promptTokens(c); err != nil {
		return err
	}
	var spellings []string
	if spelled {
		spellings = make([]string, len(tokens))
		for i, token := range tokens {
			spellings[i] = s.vocabulary.Token(token)
		}
	}
	writeJSON(x, http.StatusOK, record{"count": len(tokens), "max_model_len": s.context(), "tokens": append([]int32{}, tokens...), "token_strs": spellings})
	return nil
}

// detokenize gives the text under vLLM's name and llama.cpp's.
func (s *Server) detokenize(x *exchange, f fields) error {
	s.readModel(f)
	var tokens []int32
	var skip bool
	f.require(f.tokens("tokens", &tokens), "tokens", "is missing")
	f.flag("skip_special_tokens", &skip)
	size := max(s.vocabulary.Size(), s.engine.Model().Target.Info().Vocabulary)
	if i := slices.IndexFunc(tokens, func(token int32) bool { return token < 0 || int(token) >= size }); i >= 0 {
		f.require(false, "tokens", "token %d is outside the vocabulary of %d", tokens[i], size)
	}
	if err := f.close(); err != nil {
		return err
	}
	text := s.vocabulary.Decode(tokens, skip)
	writeJSON(x, http.StatusOK, record{"prompt": text, "content": text})
	return nil
}
