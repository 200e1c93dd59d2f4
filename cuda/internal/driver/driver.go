// Package driver binds the part of CUDA's driver API that the device needs.
package driver

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/specdec/specdec/cuda/internal/native"
	"github.com/specdec/specdec/internal/backend"
)

// Library is the name under which NVIDIA's driver is installed.
const Library = "libcuda.so.1"

// oldestVersion is the CUDA version that compiled the kernels.
const oldestVersion = 12040

func functionNames() []string {
	return []string{
		"cuInit", "cuDriverGetVersion", "cuGetErrorString",
		"cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName", "cuDeviceGetAttribute",
		"cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease_v2", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2",
		"cuStreamCreate", "cuStreamSynchronize", "cuStreamDestroy_v2",
		"cuEventCreate", "cuEventRecord", "cuEventSynchronize", "cuEventDestroy_v2",
		"cuMemPoolCreate", "cuMemPoolSetAttribute", "cuMemPoolGetAttribute", "cuMemPoolDestroy", "cuMemAllocFromPoolAsync", "cuMemFreeAsync",
		"cuMemAllocHost_v2", "cuMemFreeHost", "cuMemGetInfo_v2", "cuMemsetD8Async",
		"cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2",
		"cuModuleLoadData", "cuModuleUnload", "cuModuleGetFunction", "cuFuncSetAttribute", "cuLaunchKernelEx",
		"cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuGraphInstantiateWithFlags", "cuGraphDestroy",
		"cuGraphLaunch", "cuGraphExecDestroy",
	}
}

// ErrNoDevice means that there is no driver or no card.
var ErrNoDevice = errors.New("no GPU")

// An Error is a failed call.
type Error struct {
	Function, Message string
	Code              int32
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s: %s (CUDA error %d)", e.Function, e.Message, e.Code)
}

// Is finds backend.ErrOutOfMemory in any call that was refused for lack of memory.
func (e *Error) Is(target error) bool {
	const outOfMemory = 2
	return e.Code == outOfMemory && target == backend.ErrOutOfMemory
}

// Properties describe a card.
type Properties struct {
	Name            string
	Major, Minor    int // compute capability
	Multiprocessors int
	SharedBytes     int // the most for one block
}

// A Stream is one queue of work on a card, with its own memory pool and module. One goroutine uses it at a time.
type Stream struct {
	Properties

	functions                     map[string]uintptr
	device                        int32
	context, stream, pool, module uintptr
	bound                         bool
	record                        launchRecord
}

// Open starts a stream on the card with that index.
func Open(library string, index int) (*Stream, error) {
	functions, err := native.Load(library, functionNames()...)
	if err != nil {
		return nil, fmt.Errorf("%w: no NVIDIA driver of version 550 or newer was found: %w", ErrNoDevice, err)
	}
	s := &Stream{functions: functions}
	if err := s.findCard(index); err != nil {
		return nil, err
	}
	if err := s.describeCard(); err != nil {
		return nil, err
	}
	if err := s.raw("cuDevicePrimaryCtxRetain", uintptr(unsafe.Pointer(&s.context)), uintptr(s.device)); err != nil {
		return nil, err
	}
	const nonBlocking = 1
	err = s.call("cuStreamCreate", uintptr(unsafe.Pointer(&s.stream)), nonBlocking)
	if err == nil {
		err = s.createPool()
	}
	if err != nil {
		_ = s.Close() // the first failure says more
		return nil, err
	}
	return s, nil
}

func (s *Stream) findCard(index int) error {
	var version, count int32
	if err := s.raw("cuDriverGetVersion", uintptr(unsafe.Pointer(&version))); err != nil {
		return err
	}
	if version < oldestVersion {
		return fmt.Errorf("the NVIDIA driver supports CUDA %d.%d: install version 550 or newer", version/1000, version%1000/10)
	}
	const noDevice = 100
	err := s.raw("cuInit", 0)
	if failure, ok := errors.AsType[*Error](err); ok && failure.Code == noDevice {
		return fmt.Errorf("%w: the NVIDIA driver lists none", ErrNoDevice)
	} else if err != nil {
		return fmt.Errorf("the NVIDIA driver found no usable GPU: %w", err)
	}
	if err := s.raw("cuDeviceGetCount", uintptr(unsafe.Pointer(&count))); err != nil {
		return err
	}
	if index < 0 || index >= int(count) {
		return fmt.Errorf("there is no GPU %d: the driver lists %d, counting from 0", index, count)
	}
	return s.raw("cuDeviceGet", uintptr(unsafe.Pointer(&s.device)), uintptr(index))
}

func (s *Stream) describeCard() error {
	for attribute, to := range map[uintptr]*int{75: &s.Major, 76: &s.Minor, 16: &s.Multiprocessors, 97: &s.SharedBytes} {
		var value int32
		if err := s.raw("cuDeviceGetAttribute", uintptr(unsafe.Pointer(&value)), attribute, uintptr(s.device)); err != nil {
			return err
		}
		*to = int(value)
	}
	var name [256]byte
	err := s.raw("cuDeviceGetName", uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(s.device))
	s.Name = string(name[:max(bytes.IndexByte(name[:], 0), 0)])
	return err
}

// raw makes a call that needs no context.
//
//go:uintptrescapes
func (s *Stream) raw(function string, args ...uintptr) error {
	if code := native.Call(s.functions[function], args...); code != 0 {
		return &Error{Function: function, Message: s.explain(code), Code: code}
	}
	return nil
}

func (s *Stream) explain(code int32) string {
	var text *byte
	if native.Call(s.functions["cuGetErrorString"], uintptr(code), uintptr(unsafe.Pointer(&text))) != 0 {
		return "unknown error"
	}
	length := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(text), length)) != 0 {
		length++
	}
	return string(unsafe.Slice(text, length))
}

//go:uintptrescapes
func (s *Stream) call(function string, args ...uintptr) error {
	return s.Bind(func() error { return s.raw(function, args...) })
}

// Bind runs calls on one thread with the card's context current, and leaves the thread as it was.
// Each method does so for itself, so Bind only saves time on a series of them.
func (s *Stream) Bind(calls func() error) error {
	if s.bound {
		return calls()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := s.raw("cuCtxPushCurrent_v2", s.context); err != nil {
		return err
	}
	s.bound = true
	err := calls()
	s.bound = false
	return First(err, s.raw("cuCtxPopCurrent_v2", 0))
}

// First returns the first error that is not nil. After a fault on the card, later calls only repeat it.
func First(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// Sync waits for all queued work.
func (s *Stream) Sync() error { return s.call("cuStreamSynchronize", s.stream) }

// Close lets go of the card. Free allocations, graphs and events first.
func (s *Stream) Close() (err error) {
	if s.stream != 0 {
		err = s.Sync()
	}
	for function, handle := range map[string]uintptr{"cuModuleUnload": s.module, "cuMemPoolDestroy": s.pool, "cuStreamDestroy_v2": s.stream} {
		if handle != 0 {
			err = First(err, s.call(function, handle))
		}
	}
	return First(err, s.raw("cuDevicePrimaryCtxRelease_v2", uintptr(s.device)))
}
