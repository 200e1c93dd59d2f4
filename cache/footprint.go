package cache

// A Footprint is the most memory that one of a text's states takes. An Engine keeps its budget by them.
type Footprint struct {
	// PageBytes is taken for every 64 positions, or part of them.
	PageBytes int
	// Window, if not 0, frees the pages that hold none of that many latest positions.
	Window int
	// Shared is whether a fork shares its pages with the original until one of the two writes to them.
	Shared bool
	// FixedBytes is taken at any length, and GuessBytes for each guess of the largest step so far.
	FixedBytes, GuessBytes int
}
