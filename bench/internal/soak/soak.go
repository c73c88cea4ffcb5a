// Package soak drives mixed traffic, reloads and hand-overs through a percore proxy on
// loopback for a set time. It checks every byte and how every connection ends,
// and that the proxy does not grow.
//
// A run is a number of rounds. After each, the traffic stops and the proxy is
// sampled at rest, so that every sample should be like the last. Hand-overs come
// after that, since a new process would hide growth.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	minRounds, maxRounds = 8, 20
	// patience is how long anything may take before it counts as lost.
	patience = 30 * time.Second
	// residents is the number of connections that stay open for the whole run.
	residents = 32
)

// Config says what to soak, and for how long.
type Config struct {
	// Program is the path of the percore program.
	Program string
	// Backend and Cores are the proxy's settings of those names.
	Backend string
	Cores   int
	// Duration is how long there is traffic. The last connections may add a few seconds.
	Duration time.Duration
	// Seed fixes what each connection does, but not their timing.
	Seed uint64
}

// A run is the state of one call to Run.
type run struct {
	Config
	proxy     *child
	upstreams *upstreams
	setup     *setup
	// These are the listeners that every configuration has.
	plain, secure door

	fail context.CancelCauseFunc

	connections, bytes, reloads atomic.Int64
	handovers                   int
	complaints                  strings.Builder // of the proxies that have been replaced
}

// Run soaks the proxy and prints its samples to out. It returns the first fault
// that it finds. Cancelling ctx kills the proxy and is an error.
func Run(ctx context.Context, config Config, out io.Writer) (err error) {
	switch {
	case config.Duration <= 0:
		return errors.New("the duration must be more than zero")
	case config.Cores <= 0:
		return errors.New("there must be at least one core")
	}
	dir, err := os.MkdirTemp("", "percore-soak")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	r := &run{Config: config, fail: fail}
	r.upstreams, err = listen(fail)
	if err != nil {
		return err
	}
	defer r.upstreams.close()
	r.setup, err = newSetup(dir, config, r.upstreams.addresses())
	if err != nil {
		return err
	}
	r.proxy, err = start(config.Program, r.setup.path, fail)
	if err != nil {
		return err
	}
	err = r.soak(ctx, out)
	if err != nil {
		// Clients notice a crash before its report is written and the proxy is gone.
		if sleep(ctx, 250*time.Millisecond) != nil {
			err = context.Cause(ctx)
		}
	}
	r.proxy.kill()
	if complaints := r.complaints.String() + r.proxy.complaints.String(); complaints != "" {
		fmt.Fprint(out, "\nThe proxy also said:\n", complaints)
	}
	return err
}

func (r *run) soak(ctx context.Context, out io.Writer) error {
	said, err := r.proxy.awaitStart(ctx)
	if err != nil {
		return err
	}
	r.plain, r.secure = door{address: said.plain}, door{said.secure, r.setup.cert.Client}
	fmt.Fprintf(out, "%s, %d cores, seed %d, %v\n\n", said.backend, r.Cores, r.Seed, r.Duration)

	held := make([]*link, residents)
	for i := range held {
		held[i], err = r.connect(ctx, r.anyDoor(r.dice(i)), r.dice(i))
		if err != nil {
			return fmt.Errorf("resident %d: %w", i, err)
		}
		defer held[i].close()
	}

	fmt.Fprintf(out, "%8s %12s %10s %8s%s\n", "time", "connections", "MiB", "reloads", heading())
	var samples []sample
	began, rounds := time.Now(), min(max(int(r.Duration/time.Second), minRounds), maxRounds)
	for round := 1; round <= rounds; round++ {
		end := began.Add((r.Duration - r.Duration/handoverShare) / time.Duration(rounds) * time.Duration(round))
		if err := r.round(ctx, round, end, held, "reload", r.reload); err != nil {
			return fmt.Errorf("round %d: %w", round, err)
		}
		s, err := r.proxy.sampleAtRest(ctx, said.admin)
		if err != nil {
			return fmt.Errorf("after round %d: %w", round, err)
		}
		samples = append(samples, s)
		fmt.Fprintf(out, "%8v %12d %10d %8d%v\n", time.Since(began).Round(time.Second),
			r.connections.Load(), r.bytes.Load()>>20, r.reloads.Load(), s)
	}
	if err := growth(samples, r.Cores); err != nil {
		return err
	}
	return r.soakHandovers(ctx, rounds+1, held, out)
}

// round runs every scenario and the named change at least once, and then at its pace until end.
func (r *run) round(ctx context.Context, round int, end time.Time, held []*link, name string, change func(context.Context, *rand.Rand) error) error {
	group, ctx := errgroup.WithContext(ctx)
	workers := 0
	repeat := func(name string, every time.Duration, step func(*rand.Rand) error) {
		workers++
		dice := r.dice(round<<16 | workers)
		group.Go(func() error {
			for {
				// Uneven, so that the workers do not fall into step.
				next := time.Now().Add(every/2 + time.Duration(dice.Int64N(int64(every))))
				if err := step(dice); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				if next.After(end) || time.Now().After(end) {
					return sleep(ctx, time.Until(end))
				}
				if err := sleep(ctx, time.Until(next)); err != nil {
					return err
				}
			}
		})
	}
	for _, s := range scenarios {
		for range s.workers {
			repeat(s.name, s.every, func(dice *rand.Rand) error { return r.play(ctx, r.anyDoor(dice), dice, s.play) })
		}
	}
	// The other half of the residents stay silent until the run ends.
	repeat("resident", 200*time.Millisecond, func(*rand.Rand) error {
		for _, l := range held[:len(held)/2] {
			if err := l.renew().roundTrip(); err != nil {
				return err
			}
		}
		return nil
	})
	repeat(name, 500*time.Millisecond, func(dice *rand.Rand) error { return change(ctx, dice) })
	return group.Wait()
}

// play runs one scenario on a new connection.
func (r *run) play(ctx context.Context, d door, dice *rand.Rand, scenario func(*link) error) error {
	l, err := r.connect(ctx, d, dice)
	if err == nil {
		defer l.close()
		err = scenario(l)
	}
	if err != nil && d.tls != nil {
		return fmt.Errorf("over TLS: %w", err)
	}
	return err
}

func (r *run) dice(stream int) *rand.Rand { return rand.New(rand.NewPCG(r.Seed, uint64(stream))) }

func (r *run) anyDoor(dice *rand.Rand) door {
	if dice.IntN(8) == 0 {
		return r.secure
	}
	return r.plain
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
