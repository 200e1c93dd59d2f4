package pool

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type jobFunc func(task, thread int)

func (f jobFunc) Do(task, thread int) { f(task, thread) }

func TestEveryTaskRunsOnceOnAThreadOfItsOwn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, threads := range []int{1, 2, 3, 17} {
		p, busy := New(threads), make([]atomic.Bool, threads)
		for range 1000 {
			counts := make([]int, random.IntN(50))
			p.Run(jobFunc(func(task, thread int) {
				assert.False(t, busy[thread].Swap(true))
				counts[task]++
				busy[thread].Store(false)
			}), len(counts), random.IntN(20))
			require.Equal(t, slices.Repeat([]int{1}, len(counts)), counts)
		}
		p.Close()
	}
}

func TestJobsMayBeHugeAndTheirNumbersWrap(t *testing.T) {
	p := New(3)
	defer p.Close()
	for _, tasks := range []int{200_000, 1 << 16, 5, 5} {
		counts := make([]int, tasks)
		p.Run(jobFunc(func(task, _ int) { counts[task]++ }), tasks, 3)
		require.Equal(t, slices.Repeat([]int{1}, tasks), counts)
		if tasks == 1<<16 {
			p.deal.Store(pack(math.MaxUint32, 0, 0))
		}
	}
}

func TestIdleThreadsSleepAndWakeForWork(t *testing.T) {
	const threads = 3
	p := New(threads)
	defer p.Close()
	for range 3 {
		require.Eventually(t, func() bool { return p.threads[1].asleep.Load() && p.threads[2].asleep.Load() }, time.Minute, time.Millisecond)
		var together sync.WaitGroup
		together.Add(threads)
		p.Run(jobFunc(func(int, int) {
			together.Done()
			together.Wait()
		}), threads, threads)
	}
}

func TestTheCallerSleepsThroughASlowTask(t *testing.T) {
	p, begun := New(2), make(chan struct{})
	defer p.Close()
	var once sync.Once
	p.Run(jobFunc(func(_, thread int) {
		if thread == 0 {
			<-begun
			return
		}
		once.Do(func() { close(begun) })
		assert.Eventually(t, p.threads[0].asleep.Load, time.Minute, time.Millisecond)
	}), 2, 2)
}

func TestAnAbsentThreadHoldsNothingUp(t *testing.T) {
	p, done := &Pool{threads: make([]thread, 4)}, 0
	p.Run(jobFunc(func(int, int) { done++ }), 10, 4)
	require.Equal(t, 10, done)
}

// An Engine recovers from a panic in a round, frees the round's memory, and goes on with the same device.
func TestAPanicInTheCallersTaskEndsItsJob(t *testing.T) {
	absent, present := &Pool{threads: make([]thread, 3)}, New(2)
	defer present.Close()
	require.PanicsWithValue(t, "fault", func() { absent.Run(jobFunc(func(int, int) { panic("fault") }), 30, 3) })
	require.True(t, absent.finished())

	begun, ended := make(chan struct{}), false
	require.PanicsWithValue(t, "fault", func() {
		present.Run(jobFunc(func(_, thread int) {
			if thread == 0 {
				<-begun
				panic("fault")
			}
			if !ended {
				close(begun)
				ended = assert.Eventually(t, present.threads[0].asleep.Load, time.Minute, time.Millisecond)
			}
		}), 2, 2)
	})
	require.True(t, ended)

	for _, p := range []*Pool{absent, present} {
		counts := make([]int, 30)
		p.Run(jobFunc(func(task, _ int) { counts[task]++ }), len(counts), 3)
		require.Equal(t, slices.Repeat([]int{1}, len(counts)), counts)
	}
}

// BenchmarkBarrier times a job whose threads each have a microsecond of work.
func BenchmarkBarrier(b *testing.B) {
	threads := runtime.GOMAXPROCS(0)
	p := New(threads)
	defer p.Close()
	for b.Loop() {
		p.Run(jobFunc(func(int, int) {
			for start := time.Now(); time.Since(start) < time.Microsecond; {
				pause()
			}
		}), threads, threads)
	}
}
