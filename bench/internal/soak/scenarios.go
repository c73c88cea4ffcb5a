package soak

import (
	"errors"
	"fmt"
	"syscall"
	"time"
)

// scenarios is the mix of traffic. Each worker plays on one connection after
// another, and starts one about as often as every says.
var scenarios = []struct {
	name    string
	workers int
	every   time.Duration
	play    func(*link) error
}{
	{"churn", 8, 50 * time.Millisecond, (*link).chat},
	{"half-close", 2, 100 * time.Millisecond, (*link).answerAfterEOF},
	{"reset", 2, 50 * time.Millisecond, (*link).resetAfterSending},
	{"reset in mid-flow", 1, 250 * time.Millisecond, (*link).resetWhileReceiving},
	{"slow reader", 2, time.Second, (*link).readSlowly},
	{"bulk", 1, 500 * time.Millisecond, (*link).bulk},
}

// size returns 1 to 2^bits, with small sizes as likely as large ones.
func (l *link) size(bits int) int { return 1 + l.dice.IntN(1<<l.dice.IntN(bits+1)) }

func (l *link) roundTrip() error {
	if err := pass(l.a, l.b, l.size(15)); err != nil {
		return err
	}
	return pass(l.b, l.a, l.size(15))
}

// finish ends both directions at once.
func (l *link) finish() error { return l.exchangeLast(l.size(12), l.size(12)) }

func (l *link) exchangeLast(toB, toA int) error {
	return together(func() error { return passLast(l.a, l.b, toB) }, func() error { return passLast(l.b, l.a, toA) })
}

func (l *link) chat() error {
	for range l.dice.IntN(6) {
		if err := l.roundTrip(); err != nil {
			return err
		}
	}
	return l.finish()
}

func (l *link) answerAfterEOF() error {
	if err := passLast(l.a, l.b, l.size(16)-1); err != nil {
		return err
	}
	return passLast(l.b, l.a, l.size(21))
}

// resetAfterSending checks that a broken stream does not look complete.
func (l *link) resetAfterSending() error {
	if err := pass(l.a, l.b, l.size(18)); err != nil {
		return err
	}
	if err := l.a.reset(); err != nil {
		return err
	}
	return l.b.expect(syscall.ECONNRESET)
}

// resetWhileReceiving leaves the proxy with bytes that it cannot deliver.
func (l *link) resetWhileReceiving() error {
	wanted, stall := l.size(20), time.Duration(l.dice.IntN(20))*time.Millisecond
	return together(func() error {
		if err := l.a.receive(wanted); err != nil {
			return err
		}
		time.Sleep(stall)
		return l.a.reset()
	}, func() error {
		const moreThanBuffersHold = 1 << 30
		switch err := l.b.send(moreThanBuffersHold); {
		case err == nil:
			return fmt.Errorf("%s: could go on sending after its peer's reset", l.b.name)
		case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
			return nil
		default:
			return err
		}
	})
}

// readSlowly offers more than the kernel will buffer, so that the proxy must push back.
func (l *link) readSlowly() error {
	const sips = 16
	sip, pause := 384<<10+l.size(18), time.Duration(1+l.dice.IntN(20))*time.Millisecond
	err := together(func() error { return l.a.send(sips * sip) }, func() error {
		for range sips {
			time.Sleep(pause)
			if err := l.b.receive(sip); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.finish()
}

func (l *link) bulk() error { return l.exchangeLast(1<<20+l.size(24), 1<<20+l.size(24)) }
