package expr

import (
	"errors"
	"math/bits"
)

// The limits of one call of Try.
const (
	maxSteps = 20_000_000
	maxBytes = 128 << 20
)

// ErrTooComplex means that a Table has reached its limit of work or memory.
var ErrTooComplex = errors.New("the constraint is too complex to enforce")

// A Table holds expressions. It is not safe for concurrent use, but any number of goroutines may Copy from it.
//
// Its methods panic when they reach a limit, so call them inside Try.
type Table struct {
	nodes []node
	slots []ID // a hash table of the nodes that have parts; Nothing is a free slot
	sets  map[ByteSet]ID
	rules []ID

	// Bytes that no expression tells apart share a class. Until Freeze each has its own.
	class   [256]uint8
	samples []byte // a byte of each class
	sizes   []int  // of each class
	// A node's row has its derivative by each class. It starts at rows[rowOf[node]], and 0 means that it has none.
	rowOf []int32
	rows  []ID

	branches []branch // a stack for Either
	covers   map[ID]bool
	steps    int
	trying   bool
}

// New returns a Table that has only Nothing and Empty.
func New() *Table {
	t := &Table{slots: make([]ID, 256), sets: map[ByteSet]ID{}, rows: []ID{Nothing}, covers: map[ID]bool{}}
	t.add(node{finite: true, life: dead})
	t.add(node{finite: true, nullable: true})
	for b := range t.class {
		t.class[b], t.samples, t.sizes = uint8(b), append(t.samples, byte(b)), append(t.sizes, 1)
	}
	return t
}

// Bytes is about how much memory the Table uses.
func (t *Table) Bytes() int { return 72*len(t.nodes) + 4*len(t.rows) }

type failure struct{ error }

// Fail ends the innermost Try with an error.
func Fail(err error) { panic(failure{err}) }

// Try runs work with a fresh allowance of steps, and returns the error that it fails with. The Table stays usable.
// Inside another Try, it shares that one's allowance.
func (t *Table) Try(work func()) (err error) {
	nested, branches := t.trying, len(t.branches)
	if !nested {
		t.steps, t.trying = 0, true
	}
	defer func() {
		t.trying, t.branches = nested, t.branches[:branches]
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}

// Spend counts steps of work against the allowance.
func (t *Table) Spend(steps int) {
	if t.steps += steps; t.steps > maxSteps || t.Bytes() > maxBytes {
		Fail(ErrTooComplex)
	}
}

func (t *Table) add(n node) ID {
	t.Spend(1)
	t.nodes, t.rowOf = append(t.nodes, n), append(t.rowOf, 0)
	return ID(len(t.nodes) - 1)
}

func (t *Table) intern(k key) ID {
	slot := t.slot(k)
	if *slot != Nothing {
		return *slot
	}
	e := t.add(t.describe(k))
	*slot = e
	if 2*len(t.nodes) > len(t.slots) {
		t.rehash()
	}
	return e
}

// slot finds a key's place in the hash table. A Go map would double the time of a new state.
func (t *Table) slot(k key) *ID {
	high, low := bits.Mul64(uint64(k.a)<<32|uint64(uint32(k.b))^0x9e3779b97f4a7c15, (uint64(k.c)<<8|uint64(k.kind))^0xd1b54a32d192ed03)
	for i := high ^ low; ; i++ {
		if slot := &t.slots[i&uint64(len(t.slots)-1)]; *slot == Nothing || t.nodes[*slot].key == k {
			return slot
		}
	}
}

func (t *Table) rehash() {
	t.slots = make([]ID, 4<<bits.Len(uint(len(t.nodes)-1)))
	for e := range t.nodes {
		if k := t.nodes[e].key; k.kind > kindByte {
			*t.slot(k) = ID(e)
		}
	}
}

// Freeze groups bytes into classes, which makes derivatives cheaper. No new set of bytes may be used after it.
func (t *Table) Freeze() {
	var all ByteSet
	all.AddRange(0, 255)
	classes := []ByteSet{all}
	for set := range t.sets {
		for i := range len(classes) {
			if inside := classes[i].intersection(set); inside != classes[i] && inside != (ByteSet{}) {
				classes = append(classes, classes[i].without(set))
				classes[i] = inside
			}
		}
	}
	t.samples, t.sizes = t.samples[:0], t.sizes[:0]
	numbers := make([]int, len(classes)) // in the order of their bytes, from 1, whatever the order of the map
	for b := range 256 {
		i := 0
		for !classes[i].has(byte(b)) {
			i++
		}
		if numbers[i] == 0 {
			t.samples, t.sizes = append(t.samples, byte(b)), append(t.sizes, 0)
			numbers[i] = len(t.samples)
		}
		t.class[b] = uint8(numbers[i] - 1)
		t.sizes[t.class[b]]++
	}
	clear(t.rowOf)
	t.rows = t.rows[:1]
}
