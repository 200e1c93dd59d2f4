package tokenizer

import "slices"

// KeepSpecial makes the Stream spell all special tokens, as Decode(ids, false) does, or else some. Call it before Append.
func (s *Stream) KeepSpecial(all bool, some []int32) { s.keepSpecial, s.kept = all, some }

func (s *Stream) keeps(id int32) bool { return s.keepSpecial || slices.Contains(s.kept, id) }

// Special returns the spelling of a special token, and whether the Stream leaves it out. Any other token has none.
// The caller must not change it.
func (s *Stream) Special(id int32) (spelling []byte, skipped bool) {
	if !s.tokenizer.IsSpecial(id) {
		return nil, false
	}
	return s.tokenizer.Bytes(id), !s.keeps(id)
}
