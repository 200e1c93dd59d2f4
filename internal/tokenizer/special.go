package tokenizer

// KeepSpecial makes the Stream spell special tokens, as Decode(ids, false) does. Call it before Append.
func (s *Stream) KeepSpecial() { s.keepSpecial = true }

// Special returns the spelling of a special token, and whether the Stream leaves it out. Any other token has none.
// The caller must not change it.
func (s *Stream) Special(id int32) (spelling []byte, skipped bool) {
	if !s.tokenizer.IsSpecial(id) {
		return nil, false
	}
	return s.tokenizer.Bytes(id), !s.keepSpecial
}
