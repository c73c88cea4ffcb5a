// Package wheel is a hierarchical timer wheel that spans all of int64 time.
//
// Time is in nanoseconds and is cut into ticks of about 8 µs. A timer sits at
// the level of the highest 6-bit digit in which its tick differs from the
// wheel's, and moves down when the wheel reaches its slot. Deadlines round up
// to a tick, so no timer fires early. Setting and stopping take constant time.
package wheel

import (
	"math"
	"math/bits"

	"github.com/percore/percore/future"
)

// Never is the deadline that does not come.
const Never = math.MaxInt64

const (
	tickShift = 13
	digitBits = 6
	slots     = 1 << digitBits
	levels    = 9 // 54 bits, for ticks of up to 63 - tickShift + 1
)

// A Timer wakes its Waker once. It is embedded in its owner and must not be
// copied while set.
type Timer struct {
	Waker future.Waker

	next *Timer
	prev **Timer // the pointer that leads here; nil unless set
	when int64
}

// IsSet reports whether t is waiting to fire.
func (t *Timer) IsSet() bool { return t.prev != nil }

// When returns the deadline that t was last set to.
func (t *Timer) When() int64 { return t.when }

func (t *Timer) tick() uint64 { return (uint64(t.when) + 1<<tickShift - 1) >> tickShift }

// A Wheel holds timers. The zero Wheel is empty and stands at time zero.
type Wheel struct {
	tick     uint64
	count    int
	occupied [levels]uint64
	slots    [levels][slots]*Timer // newest first
}

// Len returns the number of timers that are set.
func (w *Wheel) Len() int { return w.count }

// Set schedules t for when, replacing any earlier setting.
func (w *Wheel) Set(t *Timer, when int64) {
	w.Stop(t)
	t.when = max(when, 0)
	w.count++
	w.link(t)
}

// place is stable for a timer until the wheel reaches its slot.
func (w *Wheel) place(t *Timer) (level int, slot uint64) {
	tick := max(t.tick(), w.tick)
	level = (bits.Len64((tick^w.tick)|1) - 1) / digitBits
	return level, tick >> (level * digitBits) % slots
}

func (w *Wheel) link(t *Timer) {
	level, slot := w.place(t)
	head := &w.slots[level][slot]
	t.next, t.prev = *head, head
	if t.next != nil {
		t.next.prev = &t.next
	}
	*head = t
	w.occupied[level] |= 1 << slot
}

// Stop keeps t from firing. It does nothing if t is not set.
func (w *Wheel) Stop(t *Timer) {
	if t.prev == nil {
		return
	}
	*t.prev = t.next
	if t.next != nil {
		t.next.prev = t.prev
	}
	t.next, t.prev = nil, nil
	w.count--
	level, slot := w.place(t)
	if w.slots[level][slot] == nil {
		w.occupied[level] &^= 1 << slot
	}
}

// first finds the earliest occupied slot and the tick at which it begins.
func (w *Wheel) first() (level int, slot, start uint64) {
	for w.occupied[level] == 0 {
		level++
	}
	slot = uint64(bits.TrailingZeros64(w.occupied[level]))
	shift := level * digitBits
	return level, slot, (w.tick>>shift&^(slots-1) | slot) << shift
}

// Next returns the time at which Advance next has work to do, which may be only
// to move timers down a level, or Never.
func (w *Wheel) Next() int64 {
	if w.count == 0 {
		return Never
	}
	_, _, start := w.first()
	return int64(min(start<<tickShift, Never))
}

// Due reports whether Advance would fire a timer at now. If so, Next is its time.
func (w *Wheel) Due(now int64) bool {
	target := uint64(max(now, 0)) >> tickShift
	for w.count > 0 {
		level, slot, start := w.first()
		if start > target {
			break
		}
		w.tick = start
		if level == 0 {
			return true
		}
		for t := w.takeSlot(level, slot); t != nil; {
			next := t.next
			w.link(t)
			t = next
		}
	}
	w.tick = max(w.tick, target)
	return false
}

// Advance fires the timers that are due at now, in the order of their ticks and,
// within a tick, in the order they were set. Wakers must not touch the wheel.
func (w *Wheel) Advance(now int64) {
	for w.Due(now) {
		for t := w.takeSlot(0, w.tick%slots); t != nil; {
			next := t.next
			t.next, t.prev = nil, nil
			w.count--
			t.Waker.Wake()
			t = next
		}
	}
}

// takeSlot empties a slot and returns its timers, oldest first.
func (w *Wheel) takeSlot(level int, slot uint64) (oldest *Timer) {
	for t := w.slots[level][slot]; t != nil; {
		t.next, oldest, t = oldest, t, t.next
	}
	w.slots[level][slot] = nil
	w.occupied[level] &^= 1 << slot
	return oldest
}
