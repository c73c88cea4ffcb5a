package sim

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/percore/percore/sim/internal/choice"
	"github.com/percore/percore/sim/internal/kernel"
)

// Config says how a scenario is run. The zero Config tries 100 orders of events,
// with no faults but those that the scenario scripts.
type Config struct {
	// Seeds is how many to try, counting from 1. The default is 100. In the
	// environment, PERCORE_SEEDS=N replaces it and PERCORE_SEED=N says where to
	// start; by itself, PERCORE_SEED runs that one seed.
	Seeds int
	// Faults are those that a seed may choose.
	Faults Faults
	// Twice runs each seed twice, and fails at the first difference between the
	// two traces. So does PERCORE_TWICE=1.
	Twice bool
	// TimeLimit is the simulated time after which a run fails. The default is an hour.
	TimeLimit time.Duration
}

// shrinkBudget is the steps that shrinking may take, which is some seconds' worth.
const shrinkBudget = 500_000

// Run is [Find], and ends the test if there is a failure.
func Run(t *testing.T, config Config, scenario func(s *Sim)) {
	t.Helper()
	if failure := Find(t, config, scenario); failure != nil {
		t.Fatal(failure)
	}
}

// Find calls scenario once for each seed, until a run fails. It returns that
// failure, shrunk, or nil. The scenario must keep its state to itself, since it is
// also called for every attempt at shrinking.
//
// A run fails by [Sim.Errorf], by a panic, by an error of a program, by a deadlock,
// and by leaving a task, a descriptor, a runtime or a goroutine behind.
//
// With PERCORE_TRACE=FILE in the environment, every run's trace goes to that file.
func Find(t *testing.T, config Config, scenario func(s *Sim)) *Failure {
	t.Helper()
	plan, err := planOf(config)
	if err != nil {
		t.Fatal("sim:", err)
	}
	s := &search{t: t, plan: plan, scenario: scenario}
	defer watch(t.Name(), &s.seed, &s.progress)()
	for i := range plan.Seeds {
		s.seed.Store(plan.firstSeed + uint64(i))
		if failure := s.try(); failure != nil {
			return failure
		}
	}
	return nil
}

type search struct {
	t        *testing.T
	plan     plan
	scenario func(*Sim)

	seed, progress atomic.Uint64 // for the watchdog too
}

func (s *search) choices() *choice.Source {
	if s.plan.replaying {
		return choice.Replay(s.plan.replay)
	}
	return choice.Seeded(s.seed.Load())
}

// try runs the current seed.
func (s *search) try() *Failure {
	first := s.run(s.choices(), s.plan.Twice || s.plan.traceFile != "" || s.plan.replaying)
	s.save("", first)
	switch {
	case first.Failure != nil && s.plan.replaying:
		return s.report(first, first)
	case first.Failure != nil:
		return s.shrink(first)
	case s.plan.Twice:
		return s.compare(first, s.run(s.choices(), true))
	}
	return nil
}

func (s *search) shrink(first *kernel.Kernel) *Failure {
	outcome := func(k *kernel.Kernel) choice.Outcome { return choice.Outcome{Made: k.Choices.Made, Steps: k.Steps} }
	alike := func(k *kernel.Kernel) bool { return k.Failure != nil && k.Failure.Kind == first.Failure.Kind }
	best := choice.Shrink(outcome(first), shrinkBudget, func(choices []choice.Choice) (choice.Outcome, bool) {
		k := s.run(choice.Replay(choices), false)
		return outcome(k), alike(k)
	})
	shrunk := s.run(choice.Replay(best.Made), true)
	if !alike(shrunk) {
		failure := s.report(first, first)
		failure.Message += "\n\nThe failure did not come again with the same choices. " + outsideAdvice
		return failure
	}
	s.save(", shrunk", shrunk)
	return s.report(first, shrunk)
}

// run plays the scenario once.
func (s *search) run(choices *choice.Source, tracing bool) (k *kernel.Kernel) {
	defer func() {
		v := recover()
		switch {
		case v == nil:
		case k != nil && strings.Contains(fmt.Sprint(v), "all goroutines in bubble are blocked"):
			k.Failure = cmp.Or(k.Failure, &kernel.Failure{Kind: "blocked core", Message: "a task blocks its core, as on a Go channel, and no other core or thread can run meanwhile:\n" + newestBubble()})
		case k == nil || !strings.Contains(fmt.Sprint(v), "blocked goroutines remain"):
			panic(v)
		case !k.Crashed: // which cannot end the goroutines that a program has started
			k.Failure = cmp.Or(k.Failure, &kernel.Failure{Kind: "leaked goroutine", Message: "the programs have ended, and left goroutines blocked:\n" + newestBubble()})
		}
	}()
	synctest.Test(s.t, func(*testing.T) {
		k = kernel.New(kernel.Options{
			Seed: s.seed.Load(), Choices: choices, Faults: kernel.Faults(s.plan.Faults),
			TimeLimit: s.plan.TimeLimit, Tracing: tracing, Progress: &s.progress,
		})
		k.Run(func() { (&Sim{kernel: k}).play(s.scenario) })
	})
	return k
}
