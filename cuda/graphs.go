package cuda

import (
	"bytes"
	"errors"
	"hash/maphash"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/internal/backend"
)

const (
	// A shorter series is not worth a graph.
	shortestGraph = 3
	// Nor is one until it has run this often. A pass's layers keep the card waiting, and their graph takes as long
	// to build as about three runs without it lose.
	patience, passPatience = 8, 2
	passProducts           = 8

	maxGraphs, maxCandidates = 512, 8192
)

// graphs holds the programs that keep coming back, by their hashes. Those that come once, such as a commit's
// moves, are only counted, and so displace none.
type graphs struct {
	seed       maphash.Seed
	byHash     map[uint64]*graph
	candidates map[uint64]int
	clock      int
	warming    bool // a pass's layers had no graph
}

type graph struct {
	program []byte
	handle  driver.Graph
	used    int
}

func (d *device) Warming() bool {
	warming := d.graphs.warming
	d.graphs.warming = false
	return warming
}

func (all *graphs) run(stream *driver.Stream, q *queue, launchEach func() error) error {
	if all.byHash == nil {
		all.seed, all.byHash, all.candidates = maphash.MakeSeed(), map[uint64]*graph{}, map[uint64]int{}
	}
	hash := maphash.Bytes(all.seed, q.program)
	g := all.byHash[hash]
	switch {
	case g == nil && !all.due(hash, q.products), g != nil && !bytes.Equal(g.program, q.program):
		return stream.Bind(launchEach)
	case g == nil:
		if err := all.makeRoom(stream); err != nil {
			return err
		}
		handle, err := stream.Capture(launchEach)
		if errors.Is(err, backend.ErrOutOfMemory) { // A graph only saves time, so this one waits its turn again.
			delete(all.candidates, hash)
			return stream.Bind(launchEach)
		} else if err != nil {
			return err
		}
		g = &graph{program: bytes.Clone(q.program), handle: handle}
		all.byHash[hash] = g
		delete(all.candidates, hash)
	}
	all.clock++
	g.used = all.clock
	return stream.Replay(g.handle)
}

// due counts a run of a program that has no graph, and reports whether it should get one.
func (all *graphs) due(hash uint64, products int) bool {
	if len(all.candidates) == maxCandidates {
		clear(all.candidates)
	}
	all.candidates[hash]++
	if products < passProducts {
		return all.candidates[hash] > patience
	}
	all.warming = true
	return all.candidates[hash] > passPatience
}

// makeRoom drops the least recently used graph if there are too many.
func (all *graphs) makeRoom(stream *driver.Stream) error {
	if len(all.byHash) < maxGraphs {
		return nil
	}
	oldest, used := uint64(0), all.clock
	for hash, g := range all.byHash {
		if g.used <= used {
			oldest, used = hash, g.used
		}
	}
	return all.drop(stream, oldest)
}

func (all *graphs) drop(stream *driver.Stream, hash uint64) error {
	handle := all.byHash[hash].handle
	delete(all.byHash, hash)
	return stream.FreeGraph(handle)
}

func (all *graphs) free(stream *driver.Stream) (err error) {
	for hash := range all.byHash {
		err = driver.First(err, all.drop(stream, hash))
	}
	return err
}
