// Package pool shares short jobs among threads that stay awake while jobs keep coming.
package pool

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Job is numbered tasks that may run in any order, and at once.
type Job interface {
	// Do runs a task. No two tasks run at once with the same thread number.
	Do(task, thread int)
}

// patience is how long a thread spins before it sleeps. It spans the gaps within and between passes.
const patience = 500 * time.Microsecond

// A Pool serves one caller at a time, who works as thread 0. The caller waits for tasks that have begun, never
// for a thread to arrive, so a thread that the system has set aside seldom holds a job up.
type Pool struct {
	threads []thread
	closed  atomic.Bool
	exited  sync.WaitGroup

	// Starting a job writes just this cache line, on which the idle threads spin.
	_     [128]byte
	deal  atomic.Uint64
	job   Job
	first int    // the task that the deal counts from
	dealt uint64 // tasks, in all jobs so far
	_     [128]byte
}

// A thread takes tasks from the front of its own run, so that it streams through adjacent memory, and then
// from the back of the others'. Whoever first takes from a run works out its ends from the deal.
type thread struct {
	run    atomic.Uint64
	done   atomic.Uint64 // tasks, in all jobs so far; one count for all threads would make them queue for it
	_      [112]byte
	asleep atomic.Bool
	alarm  chan struct{}
	_      [112]byte
}

// A deal is its number with its tasks and threads. A run is its deal's number with its next task and its end.
func pack(number uint32, a, b int) uint64 { return uint64(number)<<32 | uint64(a)<<16 | uint64(b) }

func unpack(word uint64) (number uint32, a, b int) {
	return uint32(word >> 32), int(uint16(word >> 16)), int(uint16(word))
}

// New starts threads−1 goroutines.
func New(threads int) *Pool {
	p := &Pool{threads: make([]thread, threads)}
	for i := range p.threads {
		p.threads[i].alarm = make(chan struct{}, 1)
	}
	for i := 1; i < threads; i++ {
		p.exited.Go(func() { p.serve(i) })
	}
	return p
}

// Run deals a job's tasks to at most so many threads, and returns when all are done.
func (p *Pool) Run(job Job, tasks, threads int) {
	n := min(len(p.threads), tasks, threads)
	if n <= 1 {
		for task := range tasks {
			job.Do(task, 0)
		}
		return
	}
	for first := 0; first < tasks; first += math.MaxUint16 {
		dealt := min(tasks-first, math.MaxUint16)
		p.job, p.first = job, first
		p.start(dealt, min(n, dealt))
		p.lead()
	}
}

// lead is the caller's share of a deal. The deal ends even if a task panics, since the caller may recover, free the
// job's memory and start another.
func (p *Pool) lead() {
	held := 0
	defer func() {
		if held > 0 {
			p.abandon(held)
		}
		p.threads[0].await(p.finished)
	}()
	p.work(0, &held)
}

// abandon reports the caller's tasks as done, with all that nobody has taken.
func (p *Pool) abandon(held int) {
	deal := p.deal.Load()
	_, _, threads := unpack(deal)
	for owner := range threads {
		for _, n := p.take(deal, owner, false); n > 0; _, n = p.take(deal, owner, false) {
			held += n
		}
	}
	p.threads[0].done.Add(uint64(held))
}

func (p *Pool) start(tasks, threads int) {
	number, _, _ := unpack(p.deal.Load())
	if number%(1<<31) == 0 { // A run that long lay unused must not pass for a new one when the numbers wrap.
		for i := range p.threads {
			p.threads[i].run.Store(pack(number, 0, 0))
		}
	}
	p.dealt += uint64(tasks)
	p.deal.Store(pack(number+1, tasks, threads))
	for i := 1; i < threads; i++ {
		p.threads[i].wake()
	}
}

func (p *Pool) finished() bool {
	var done uint64
	for i := range p.threads {
		done += p.threads[i].done.Load()
	}
	return done == p.dealt
}

// Close ends the goroutines.
func (p *Pool) Close() {
	p.closed.Store(true)
	for i := range p.threads {
		p.threads[i].wake()
	}
	p.exited.Wait()
}

func (p *Pool) serve(id int) {
	var deal uint64
	dealtIn := func() bool {
		next := p.deal.Load()
		_, _, threads := unpack(next)
		return next != deal && id < threads || p.closed.Load()
	}
	for p.threads[id].await(dealtIn); !p.closed.Load(); p.threads[id].await(dealtIn) {
		deal = p.work(id, new(int))
	}
}

// work reads p.job only while it holds a task, and until it has reported that task no other job can start.
// It keeps in held how many it has taken and not reported.
func (p *Pool) work(id int, held *int) (deal uint64) {
	deal = p.deal.Load()
	_, _, threads := unpack(deal)
	for i := range threads {
		owner := (id + i) % threads
		for first, n := p.take(deal, owner, owner == id); n > 0; first, n = p.take(deal, owner, owner == id) {
			*held += n
			for task := range n {
				p.job.Do(p.first+first+task, id)
			}
		}
		if *held > 0 {
			p.threads[id].done.Add(uint64(*held))
			*held = 0
			p.threads[0].wake()
		}
	}
	return deal
}

// take claims a quarter of what is left of a run: few claims, each of which stalls the core, and yet an even finish.
// A deal cannot end without a change to each of its runs, so a claim on one that has ended fails.
func (p *Pool) take(deal uint64, owner int, front bool) (first, n int) {
	number, tasks, threads := unpack(deal)
	for run := &p.threads[owner].run; ; {
		old := run.Load()
		of, next, end := unpack(old)
		if of != number {
			if p.deal.Load() != deal {
				return 0, 0
			}
			next, end = tasks*owner/threads, tasks*(owner+1)/threads
		}
		switch n := (end - next + 3) / 4; {
		case n == 0:
			return 0, 0
		case front && run.CompareAndSwap(old, pack(number, next+n, end)):
			return next, n
		case !front && run.CompareAndSwap(old, pack(number, next, end-n)):
			return end - n, n
		}
	}
}

func (t *thread) await(ready func() bool) {
	for !spin(ready) {
		t.asleep.Store(true)
		if !ready() || !t.asleep.CompareAndSwap(true, false) {
			<-t.alarm
		}
	}
}

func (t *thread) wake() {
	if t.asleep.Load() && t.asleep.CompareAndSwap(true, false) {
		t.alarm <- struct{}{}
	}
}

// spin reports whether ready came true within patience. It lets other goroutines run now and then.
func spin(ready func() bool) bool {
	var start time.Time
	for {
		for range 1 << 10 {
			if ready() {
				return true
			}
			pause()
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > patience {
			return false
		}
		runtime.Gosched()
	}
}
