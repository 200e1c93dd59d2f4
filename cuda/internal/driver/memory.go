package driver

import (
	"math"
	"unsafe"
)

// An Address is a place in the card's memory.
type Address uint64

// Plus is the address that many bytes on.
func (a Address) Plus(bytes int) Address { return a + Address(bytes) }

// createPool makes a pool that keeps what is freed, so that a sequence's pages come and go without a wait.
func (s *Stream) createPool() error {
	const pinned, onDevice, releaseThreshold = 1, 1, 4
	properties := struct { // CUmemPoolProps
		allocation, handles, locationKind, location int32
		_                                           [72]byte
	}{allocation: pinned, locationKind: onDevice, location: s.device}
	if err := s.call("cuMemPoolCreate", uintptr(unsafe.Pointer(&s.pool)), uintptr(unsafe.Pointer(&properties))); err != nil {
		return err
	}
	keep := uint64(math.MaxUint64)
	return s.call("cuMemPoolSetAttribute", s.pool, releaseThreshold, uintptr(unsafe.Pointer(&keep)))
}

// Alloc returns memory with stale contents.
func (s *Stream) Alloc(bytes int) (a Address, err error) {
	err = s.call("cuMemAllocFromPoolAsync", uintptr(unsafe.Pointer(&a)), uintptr(bytes), s.pool, s.stream)
	return a, err
}

// Free takes effect after the work queued so far.
func (s *Stream) Free(a Address) error { return s.call("cuMemFreeAsync", uintptr(a), s.stream) }

// Memory reports the card's free and total bytes. What the pool keeps unused is free.
func (s *Stream) Memory() (free, total int, err error) {
	const reservedNow, usedNow = 5, 7
	var reserved, used int
	err = First(s.call("cuMemGetInfo_v2", uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total))),
		First(s.call("cuMemPoolGetAttribute", s.pool, reservedNow, uintptr(unsafe.Pointer(&reserved))),
			s.call("cuMemPoolGetAttribute", s.pool, usedNow, uintptr(unsafe.Pointer(&used)))))
	return free + reserved - used, total, err
}

// AllocPinned returns host memory that a download can fill without making the host wait.
func (s *Stream) AllocPinned(bytes int) ([]byte, error) {
	var first *byte
	if err := s.call("cuMemAllocHost_v2", uintptr(unsafe.Pointer(&first)), uintptr(bytes)); err != nil {
		return nil, err
	}
	return unsafe.Slice(first, bytes), nil
}

// FreePinned frees what AllocPinned returned.
func (s *Stream) FreePinned(memory []byte) error {
	return s.call("cuMemFreeHost", uintptr(unsafe.Pointer(&memory[0])))
}

// Zero queues the clearing of memory.
func (s *Stream) Zero(a Address, bytes int) error {
	return s.call("cuMemsetD8Async", uintptr(a), 0, uintptr(bytes), s.stream)
}

// Copy queues a copy on the card.
func (s *Stream) Copy(to, from Address, bytes int) error {
	return s.call("cuMemcpyDtoDAsync_v2", uintptr(to), uintptr(from), uintptr(bytes), s.stream)
}

// Upload queues a copy from Go's memory, which the driver has read by the time that it returns.
func (s *Stream) Upload(to Address, from []byte) error {
	return s.call("cuMemcpyHtoDAsync_v2", uintptr(to), uintptr(unsafe.Pointer(unsafe.SliceData(from))), uintptr(len(from)), s.stream)
}

// Download queues a copy to pinned memory, or makes one to Go's and waits for it.
func (s *Stream) Download(to []byte, from Address) error {
	return s.call("cuMemcpyDtoHAsync_v2", uintptr(unsafe.Pointer(unsafe.SliceData(to))), uintptr(from), uintptr(len(to)), s.stream)
}

// An Event marks a point in the stream.
type Event uintptr

// NewEvent returns an event that is not yet recorded.
func (s *Stream) NewEvent() (e Event, err error) {
	const untimed = 2
	err = s.call("cuEventCreate", uintptr(unsafe.Pointer(&e)), untimed)
	return e, err
}

// Record moves the event to the end of the work queued so far.
func (s *Stream) Record(e Event) error { return s.call("cuEventRecord", uintptr(e), s.stream) }

// Await waits for the work before the event.
func (s *Stream) Await(e Event) error { return s.call("cuEventSynchronize", uintptr(e)) }

// FreeEvent frees it.
func (s *Stream) FreeEvent(e Event) error { return s.call("cuEventDestroy_v2", uintptr(e)) }
