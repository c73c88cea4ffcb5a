package soak

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

// handoverShare is the part of a run, as a divisor, in which the proxy is replaced.
const handoverShare = 4

// soakHandovers runs a last round, in which hand-overs take the place of reloads.
// Residents with TLS would hold each old process, so they leave first.
func (r *run) soakHandovers(ctx context.Context, round int, held []*link, out io.Writer) error {
	var staying []*link
	for i, l := range held {
		if r.anyDoor(r.dice(i)).tls == nil {
			staying = append(staying, l)
		} else if err := l.renew().finish(); err != nil {
			return fmt.Errorf("resident %d: %w", i, err)
		}
	}
	if err := r.round(ctx, round, time.Now().Add(r.Duration/handoverShare), staying, "hand-over", r.handOver); err != nil {
		return fmt.Errorf("while handing over: %w", err)
	}
	for _, l := range staying {
		if err := l.renew().finish(); err != nil {
			return fmt.Errorf("a resident that was handed over: %w", err)
		}
	}
	fmt.Fprintf(out, "\nhand-overs: %d\n", r.handovers)
	return r.proxy.stop(ctx)
}

// handOver replaces the proxy by one that has other pools, and perhaps another core count.
func (r *run) handOver(ctx context.Context, dice *rand.Rand) error {
	r.setup.Cores = max(r.Cores+dice.IntN(3)-1, 1)
	if err := r.setup.write(dice, ""); err != nil {
		return err
	}
	next, err := start(r.Program, r.setup.path, r.fail)
	if err != nil {
		return err
	}
	old := r.proxy
	old.stopping.Store(true)
	r.proxy = next
	defer func() {
		old.kill()
		r.complaints.WriteString(old.complaints.String())
	}()
	said, err := next.awaitStart(ctx)
	if err != nil {
		return err
	}
	if said.plain != r.plain.address || said.secure != r.secure.address {
		return fmt.Errorf("the successor listens on %s and %s", said.plain, said.secure)
	}
	r.handovers++
	return old.awaitExit(ctx)
}
