package eval

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/specdec/specdec"
)

// A Setting is how much of a drafter's proposal is verified in a round. Row counts include the anchor.
type Setting struct {
	// Block is the rows of a chain, or of a tree's longest path. 0 stands for the drafter's trained block.
	Block int `json:"block"`
	// Tree is the rows of a tree, and 0 for a chain.
	Tree int `json:"tree"`
	// Controller lets measured times choose the rows in each round, so counts vary from run to run.
	// It needs a live run, and no Block or Tree.
	Controller bool `json:"controller"`
	// Rule matters only at a temperature.
	Rule Rule `json:"rule"`
}

// Drafting describes a drafter, with the figures of its draft.Info.
type Drafting struct {
	// DraftBlock is the block_size at which it ran, and TrainedBlock its own. Both are 0 if it has none.
	DraftBlock   int `json:"draft_block,omitempty"`
	TrainedBlock int `json:"trained_block,omitempty"`
	// LongestChain is the most rows that it fills, anchor included. A greater Block is capped to it.
	LongestChain int `json:"longest_chain,omitempty"`
	// Shortlist is the most tokens that it chooses a guess among, or 0 for all.
	Shortlist int `json:"shortlist,omitempty"`
	// Stepwise is whether it drafts a level at a time, and so no deeper than a setting verifies.
	Stepwise bool `json:"stepwise,omitempty"`
}

// label is not String, which a Run would inherit. The remark follows the block.
func (s Setting) label(remark string) string {
	label := fmt.Sprintf("block %d%s", s.Block, remark)
	if s.Controller {
		label = "controller"
	}
	if s.Tree > 0 {
		label += fmt.Sprint(", tree ", s.Tree)
	}
	if s.Rule != Shared {
		label += ", " + s.Rule.String()
	}
	return label
}

func (s Setting) speculation() specdec.Speculation {
	return specdec.Speculation{Block: s.Block, Tree: s.Tree}
}

func (s Setting) check(replay bool) error {
	switch {
	case s.Controller && replay:
		return invalid("the controller goes by measured times, so it cannot be replayed")
	case s.Controller && (s.Block != 0 || s.Tree != 0):
		return invalid("the controller chooses its own block and tree")
	case s.Rule < Shared || s.Rule > Rejection:
		return invalid("there is no rule %d", int(s.Rule))
	case s.Rule == Rejection && !replay:
		return invalid("the rejection rule is only a measurement, so it needs a replay")
	case s.Rule == Rejection && s.Tree > 0:
		return invalid("the rejection rule is defined for chains, and not for a tree of %d", s.Tree)
	}
	if err := s.speculation().Check(); err != nil {
		return optionsError{err}
	}
	return nil
}

// A Shard is share Index, from 1, of Count shares of the prompts. The zero value is all of them.
type Shard struct {
	Index int `json:"index"`
	Count int `json:"count"`
}

// ParseShard reads a shard written as 2/8.
func ParseShard(text string) (Shard, error) {
	index, count, _ := strings.Cut(text, "/")
	i, errIndex := strconv.Atoi(index)
	n, errCount := strconv.Atoi(count)
	if errIndex != nil || errCount != nil || n < 1 {
		return Shard{}, invalid("the shard is %q, and must be written like 2/8", text)
	}
	return Shard{i, n}, Shard{i, n}.check()
}

// String is the shard as ParseShard reads it.
func (s Shard) String() string { return fmt.Sprintf("%d/%d", max(s.Index, 1), max(s.Count, 1)) }

func (s Shard) check() error {
	if s != (Shard{}) && (s.Index < 1 || s.Index > s.Count) {
		return invalid("there is no shard %d of %d: shards count from 1", s.Index, s.Count)
	}
	return nil
}
