package run

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/percore/percore/bench/internal/load"
	"github.com/percore/percore/bench/internal/result"
)

// An entrant is a contender in one scenario.
type entrant struct {
	*contender
	process *process // nil if remote
	rounds  []result.Round
	trouble error // the first
}

// A heat is one scenario being measured.
type heat struct {
	*runner
	result.Load
	lean     *load.Lean // nil if the load is not for it
	entrants []*entrant
}

// scenario measures l. Further rounds may take up to extra, and it returns how
// long they took.
func (r *runner) scenario(ctx context.Context, l result.Load, label string, extra time.Duration) (s result.Scenario, spent time.Duration, err error) {
	h := &heat{runner: r, Load: l}
	h.lean, err = load.NewLean(l, r.load)
	if err != nil {
		return s, 0, err
	}
	var upstream int
	if h.lean != nil {
		defer h.lean.Close()
		upstream = h.lean.UpstreamPort
	} else if l.Workload.Relayed() && len(r.Remotes) == 0 {
		var stop func()
		upstream, stop, err = r.startUpstream(ctx, l)
		defer stop()
		if err != nil {
			return s, 0, err
		}
	}
	for _, c := range r.all {
		if !c.serves(l) {
			continue
		}
		e := &entrant{contender: c}
		h.entrants = append(h.entrants, e)
		if c.remote == "" {
			e.process, err = r.launch(ctx, c, l, upstream)
			if err != nil {
				return s, 0, err
			}
			defer e.process.kill()
			e.process.signal(syscall.SIGSTOP) // so that one that spins costs the others nothing
		}
	}
	if len(h.entrants) == 0 {
		return s, 0, nil
	}
	fmt.Fprintf(r.Progress, "%s %s, %d x %d B ", label, l.Workload, l.Connections, l.MessageSize)
	if l.OpenLoop() {
		fmt.Fprintf(r.Progress, "at %d/s ", l.Rate)
	}
	defer h.reportTroubles()

	before := r.ledger(h.entrants)
	if err := h.alternate(ctx, h.entrants, r.Rounds, "."); err != nil {
		return s, 0, err
	}
	planned := time.Now()
	perRound := planned.Sub(before.at) / time.Duration(r.Rounds*len(h.entrants))
	if err := h.settle(ctx, perRound, planned.Add(extra)); err != nil {
		return s, 0, err
	}
	s = h.measured()
	s.Disturbance = r.ledger(h.entrants).since(before, len(r.file.Settings.CPUs()))
	return s, time.Since(planned), nil
}

// alternate gives each of entrants so many more rounds.
func (h *heat) alternate(ctx context.Context, entrants []*entrant, rounds int, tick string) error {
	for round := range rounds {
		for i := range entrants {
			e := entrants[(i+round)%len(entrants)] // nobody is always first
			if err := h.measure(ctx, e); err != nil {
				return fmt.Errorf("contender %s: %w", e.Name, err)
			}
		}
		fmt.Fprint(h.Progress, tick)
	}
	return nil
}

// settle doubles the rounds of the contenders whose verdict is undecided, for as
// long as a whole doubling fits before the deadline. Stopping anywhere else would
// be a look that the intervals do not allow for.
func (h *heat) settle(ctx context.Context, perRound time.Duration, deadline time.Time) error {
	rounds := h.Rounds
	for range h.file.Settings.Looks - 1 {
		open, err := h.undecided(rounds)
		if err != nil || len(open) == 0 || perRound*time.Duration(rounds*len(open)) > time.Until(deadline) {
			return err
		}
		if err := h.alternate(ctx, open, rounds, "+"); err != nil {
			return err
		}
		rounds *= 2
	}
	return nil
}

// undecided returns the entrants of the undecided verdicts that rest on so many
// rounds. One that has sat out cannot return, since its rounds would have no pairs.
func (h *heat) undecided(rounds int) ([]*entrant, error) {
	file := *h.file
	file.Scenarios = []result.Scenario{h.measured()}
	summary, err := result.Summarize(&file)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, v := range summary.Tables[0].Verdicts {
		if v.Finding == result.Undecided && v.Ratio.N == rounds {
			names = append(names, v.Contender, v.Ratio.Against)
		}
	}
	return slices.DeleteFunc(slices.Clone(h.entrants), func(e *entrant) bool { return !slices.Contains(names, e.Name) }), nil
}

func (h *heat) measured() result.Scenario {
	s := result.Scenario{Load: h.Load}
	for _, e := range h.entrants {
		s.Runs = append(s.Runs, result.Run{Contender: e.Name, Rounds: e.rounds})
	}
	return s
}

func (h *heat) reportTroubles() {
	var text strings.Builder
	for _, e := range h.entrants {
		if e.trouble != nil {
			fmt.Fprintf(&text, "  first error of %s: %v\n", e.Name, e.trouble)
		}
	}
	fmt.Fprintf(h.Progress, "\n%s", &text)
}
