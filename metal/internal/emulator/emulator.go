//go:build linux && amd64

// Package emulator stands in for the Objective-C runtime and Metal on Linux, so that tests drive the real host
// code and the real kernel source. It is stricter than Apple's: what would be ignored, undefined or a crash
// there is a recorded fault here. Only tests import it, and they run one emulator at a time.
package emulator

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A Mac is the computer that an Emulator pretends to be. The zero Mac is an M1 with a recent macOS.
type Mac struct {
	NoDevice, NoDefaultDevice bool
	Virtual                   bool // its GPU is of an older family
	NoMathMode                bool // as before macOS 15
	WorkingSet                int  // bytes
	MaxThreads                int  // of a threadgroup
}

// An Emulator is a process's Objective-C runtime.
type Emulator struct {
	Mac
	// CommandBuffers counts those that ran.
	CommandBuffers int

	dir       string
	functions map[string]uintptr
	selectors []string
	objects   map[uintptr]*object // live
	lastID    uintptr
	pools     []*pool
	faults    []error
}

// An object's messages are found by its kind, such as *buffer.
type object struct {
	id         uintptr
	references int
	value      receiver
	keeps      []*object
}

// A receiver returns false for a selector that it does not know.
type receiver interface {
	receive(m message) (uintptr, bool)
}

// A message has an x86-64 call's integer registers after the selector, and then the words on its stack.
type message struct {
	*Emulator
	self     *object
	selector string
	args     [4]uintptr
	stack    [6]uintptr
}

type pool struct {
	thread  int
	objects []*object
}

// rejection unwinds a call that the emulator refuses.
type rejection struct{ error }

func require(ok bool, format string, args ...any) {
	if !ok {
		panic(rejection{fmt.Errorf(format, args...)})
	}
}

// New returns an emulator that keeps compiled kernels in dir.
func New(dir string, mac Mac) *Emulator {
	e := &Emulator{Mac: mac, dir: dir, objects: map[uintptr]*object{}}
	plain := func(f func(arg uintptr) uintptr) uintptr {
		return purego.NewCallback(func(arg uintptr) uintptr { return e.guard(func() uintptr { return f(arg) }) })
	}
	e.functions = map[string]uintptr{
		"sel_registerName": plain(e.registerName), "objc_getClass": plain(e.getClass),
		"objc_autoreleasePoolPush": plain(e.pushPool), "objc_autoreleasePoolPop": plain(e.popPool),
		"MTLCreateSystemDefaultDevice": plain(e.defaultDevice), "MTLCopyAllDevices": plain(e.allDevices),
		"objc_msgSend": purego.NewCallback(func(self, selector, a, b, c, d, s0, s1, s2, s3, s4, s5 uintptr) uintptr {
			return e.guard(func() uintptr {
				return e.send(self, selector, message{args: [4]uintptr{a, b, c, d}, stack: [6]uintptr{s0, s1, s2, s3, s4, s5}})
			})
		}),
	}
	return e
}

// Lookup finds a C function.
func (e *Emulator) Lookup(name string) (uintptr, error) {
	if function, ok := e.functions[name]; ok {
		return function, nil
	}
	return 0, fmt.Errorf("there is no function %s", name)
}

// Check returns the faults since the last call, and one for each object or pool that is still alive.
func (e *Emulator) Check() error {
	faults := e.faults
	for _, o := range e.objects {
		if _, isClass := o.value.(class); !isClass {
			faults = append(faults, fmt.Errorf("a %T leaked", o.value))
		}
	}
	e.faults = nil
	if len(e.pools) > 0 {
		faults = append(faults, errors.New("an autorelease pool was never popped"))
	}
	return errors.Join(faults...)
}

func (e *Emulator) guard(call func() uintptr) uintptr {
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case rejection:
			e.faults = append(e.faults, failure.error)
		default:
			panic(failure)
		}
	}()
	return call()
}

func (e *Emulator) registerName(name uintptr) uintptr {
	e.selectors = append(e.selectors, goString(name))
	return uintptr(len(e.selectors))
}

func (e *Emulator) selectorName(selector uintptr) string {
	require(selector-1 < uintptr(len(e.selectors)), "selector %#x was never registered", selector)
	return e.selectors[selector-1]
}

func (e *Emulator) getClass(name uintptr) uintptr {
	c := class(goString(name))
	require(c == "NSString" || c == "MTLCompileOptions", "unknown class %s", c)
	return e.create(c).id
}

func (e *Emulator) send(self, selector uintptr, m message) uintptr {
	m.Emulator, m.selector, m.self = e, e.selectorName(selector), e.objects[self]
	require(m.self != nil, "%s was sent to nil or to a released object", m.selector)
	e.currentPool(m.selector) // Metal autoreleases behind many calls
	switch m.selector {
	case "retain":
		m.self.references++
		return self
	case "release":
		require(m.self.references > e.borrowed(m.self), "a %T was over-released", m.self.value)
		e.release(m.self)
		return 0
	}
	result, ok := m.self.value.receive(m)
	require(ok, "unknown selector %s for a %T", m.selector, m.self.value)
	return result
}

// borrowed counts the references that are not the caller's to release.
func (e *Emulator) borrowed(o *object) (count int) {
	for _, p := range e.pools {
		if slices.Contains(p.objects, o) {
			count++
		}
	}
	return count
}

func (e *Emulator) create(value receiver) *object {
	e.lastID += 16
	o := &object{id: e.lastID, references: 1, value: value}
	e.objects[o.id] = o
	return o
}

func (e *Emulator) autorelease(value receiver) *object {
	p, o := e.currentPool("an autorelease"), e.create(value)
	p.objects = append(p.objects, o)
	return o
}

func (o *object) keep(other *object) {
	other.references++
	o.keeps = append(o.keeps, other)
}

func (e *Emulator) release(o *object) {
	require(o.references > 0, "a %T was over-released", o.value)
	o.references--
	if o.references > 0 {
		return
	}
	delete(e.objects, o.id)
	for _, kept := range o.keeps {
		e.release(kept)
	}
	if value, ok := o.value.(interface{ dealloc() }); ok {
		value.dealloc()
	}
}

func (e *Emulator) pushPool(uintptr) uintptr {
	e.pools = append(e.pools, &pool{thread: unix.Gettid()})
	return uintptr(len(e.pools))
}

func (e *Emulator) popPool(token uintptr) uintptr {
	p := e.currentPool("a pop")
	require(token == uintptr(len(e.pools)), "autorelease pools were popped out of order")
	e.pools = e.pools[:token-1]
	for _, o := range p.objects {
		e.release(o)
	}
	return 0
}

func (e *Emulator) currentPool(what string) *pool {
	require(len(e.pools) > 0 && e.pools[len(e.pools)-1].thread == unix.Gettid(), "%s on a thread that has no autorelease pool", what)
	return e.pools[len(e.pools)-1]
}

// argument returns an object that must be of kind T.
func argument[T receiver](e *Emulator, id uintptr) (T, *object) {
	o := e.objects[id]
	require(o != nil, "an argument is nil or released")
	value, ok := o.value.(T)
	require(ok, "an argument is a %T, not a %T", o.value, value)
	return value, o
}

// memory views the caller's memory.
func memory[T any](address, n uintptr) []T { return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), n) }

func goString(address uintptr) string { return unix.BytePtrToString(&memory[byte](address, 1)[0]) }

// boolean sets only the low byte, as the calling convention allows.
func boolean(b bool) uintptr {
	if b {
		return 0xbad01
	}
	return 0xbad00
}
