package run

import (
	"cmp"
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/percore/percore/bench/internal/load"
	"github.com/percore/percore/bench/internal/result"
)

// cleanUp lets a server close a round's connections before it is stopped, so that
// it does not do so at the cost of its next round.
const cleanUp = 10 * time.Millisecond

// measure adds one round to e's.
func (h *heat) measure(ctx context.Context, e *entrant) error {
	round := load.Round{Load: h.Load, Address: e.remote, Warmup: h.Warmup, Duration: h.Duration, Lean: h.lean}
	var m *meter
	if p := e.process; p != nil {
		p.signal(syscall.SIGCONT)
		defer p.signal(syscall.SIGSTOP)
		m = startMeter(p)
		round.Address, round.Mark = p.address, m.mark
	}
	measured, trouble, err := round.Run(ctx, h.load)
	e.trouble = cmp.Or(e.trouble, trouble)
	if m != nil {
		m.finish(&measured)
		time.Sleep(cleanUp + time.Duration(round.Connections+round.IdleConnections)*20*time.Microsecond)
		if !e.process.running() {
			return fmt.Errorf("%w%s", errExited, e.process.lastWords())
		}
	}
	e.rounds = append(e.rounds, measured)
	return err
}

// A meter reads what a server consumes between two marks.
type meter struct {
	pids     []int
	marks    chan reading
	readings chan []reading
}

// A reading is a server's consumption up to a mark.
type reading struct {
	at                 time.Time
	cpu, user, sampled time.Duration
	// These take too long to get on a core of the load side, and so come later.
	entriesAt time.Time
	entries   *int64
	resident  int64
}

func startMeter(p *process) *meter {
	m := &meter{pids: p.family(), marks: make(chan reading, 2), readings: make(chan []reading)}
	go func() {
		var all []reading
		for r := range m.marks {
			r.entries, r.entriesAt = p.entries(), time.Now()
			if len(all) > 0 {
				r.resident = residentBytes(m.pids)
			}
			all = append(all, r)
		}
		m.readings <- all
	}()
	return m
}

func (m *meter) mark() {
	m.marks <- reading{at: time.Now(), cpu: cpuTime(m.pids, scheduledTime), user: cpuTime(m.pids, userTime), sampled: cpuTime(m.pids, sampledTime)}
}

// finish fills in the server's part of round. A mark is never quite on time, so
// what was consumed is scaled to the round's length.
func (m *meter) finish(round *result.Round) {
	close(m.marks)
	all := <-m.readings
	if len(all) < 2 {
		return
	}
	first, last := all[0], all[1]
	scaled := func(amount int64, from time.Time) int64 {
		return int64(float64(amount) * float64(round.Duration) / float64(last.at.Sub(from)))
	}
	round.ResidentBytes = &last.resident
	if last.cpu >= first.cpu { // or else one of its processes has gone, with its count
		round.ServerCPU = new(time.Duration(scaled(int64(last.cpu-first.cpu), first.at)))
		round.ServerUser = max(last.user-first.user, 0)
		round.ServerKernel = max(last.sampled-first.sampled-round.ServerUser, 0)
	}
	// The load ends at the last mark, so a late count there has nothing extra in it.
	if first.entries != nil && last.entries != nil && first.entriesAt.Before(last.at) {
		round.KernelEntries = new(scaled(*last.entries-*first.entries, first.entriesAt))
	}
}
