// Package draft defines drafters, which guess the tokens that a target will choose.
//
// A drafter changes speed only. Whatever it proposes, the text is the target's.
package draft

import (
	"context"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/target"
)

// A Drafter serves one target. One goroutine uses a Drafter and its sessions at a time.
// If it is an io.Closer, whoever opened it closes it.
type Drafter interface {
	Info() Info
	// NewSession starts the drafter's view of one request.
	NewSession() (Session, error)
	// Propose adds guesses to each request's Tree. It may add none.
	Propose(ctx context.Context, requests []Request) error
}

// Info describes a Drafter.
type Info struct {
	Name string
	// Layers lists the target's layers whose captures its sessions need.
	Layers []int
	// Block is the length of its longest chain, anchor included.
	Block int
	// DraftBlock is the block_size that it drafts at, if it has one, and TrainedBlock the one that it was trained for.
	DraftBlock, TrainedBlock int
	// Shortlist is the most tokens that it chooses a guess among, if it leaves out some of the target's.
	Shortlist int
	// Digest identifies its weights, if it has any, and Files lists those on disk that hold them.
	Digest string
	Files  []string
	// Ranks is how many of the target's best tokens its sessions want for each verified row, up to MaxRanks.
	// Unless it is 0, they must be Observers.
	Ranks int
	// Remembers is whether its guesses depend on earlier requests. Its sessions must then be Scoped.
	Remembers bool
	// Stepwise is whether each level of a tree takes another pass, so that a draft costs less with fewer Request.Levels.
	Stepwise bool
	// ReadsTarget is whether it attends to the target's own keys and values, and so needs Request.Sequence.
	ReadsTarget bool
	// Footprints describe the memory of a session, unless that is slight.
	Footprints []cache.Footprint
}

// A Session sees committed tokens only, so it never rolls back. Rounds may pass without a proposal.
type Session interface {
	// Commit takes the tokens that the target has just run, and their captures for Info.Layers.
	// Both are borrowed for the call.
	Commit(tokens []int32, states capture.States) error
	Close()
}

// A Forker is a Session that can serve again for a request with the same prefix.
type Forker interface {
	// Fork returns an independent session that proposes what a new one would after the first n committed
	// tokens, or nil if it cannot. The fork has not begun a request; see Scoped.
	Fork(n int) (Session, error)
	// Bytes is the memory that the session keeps alive.
	Bytes() int
}

// A Request asks for guesses after an anchor: the token that the target chose last and has not yet run.
type Request struct {
	Session Session
	// Sequence is the target's history of the same tokens. It is nil if the target does not run, as in a replay.
	Sequence target.Sequence
	Anchor   int32
	// Position is the anchor's, and so the number of committed tokens.
	Position int
	// Guesses is the most that will be verified, and Depth the longest path worth proposing. More are cut off.
	Guesses, Depth int
	// Levels, if not 0, is how many passes of a Stepwise drafter should pay. Guesses that cost nothing may go deeper.
	Levels int
	// LeastChance is the Chance below which a guess will hardly be verified, so that none after it is worth any work.
	LeastChance float32
	// Branch is whether a tree is welcome. Otherwise only a chain is verified.
	Branch bool
	// Noise is how the target will sample.
	Noise Noise
	// Tree starts empty and takes the guesses.
	Tree *Tree
}
