package backend

// Depths gives each row's number of ancestors, in dst if it has room. A row stands at position Length plus its depth.
func (s *Span) Depths(dst []int) []int {
	dst = dst[:0]
	for _, parent := range s.Parents {
		depth := 0
		if parent >= 0 {
			depth = dst[parent] + 1
		}
		dst = append(dst, depth)
	}
	return dst
}

// PathSlots fills dst with the slots of a row's nearest ancestors, oldest first, and ends it with the row's own.
func (s *Span) PathSlots(dst []int32, row int) {
	for i := len(dst) - 1; i >= 0; i-- {
		dst[i], row = int32(s.Length+row), s.Parents[row]
	}
}
