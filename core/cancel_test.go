package core_test

import (
	"context"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/future"
)

// A plan is a random tree of sleeps, sequences, timeouts and shields.
type plan struct {
	kind          planKind
	d             time.Duration
	first, second *plan
}

type planKind int

const (
	sleepPlan planKind = iota
	sequencePlan
	timeoutPlan
	shieldPlan
)

// randomSpan is a multiple of the wheel's tick, from so many that ties are rare.
func randomSpan(random *rand.Rand) time.Duration { return time.Duration(1+random.Int64N(1<<24)) << 13 }

func randomPlan(random *rand.Rand, depth int) *plan {
	p := &plan{d: randomSpan(random)}
	if depth > 0 {
		p.kind = planKind(random.IntN(4))
		p.first, p.second = randomPlan(random, depth-1), randomPlan(random, depth-1)
	}
	return p
}

// future counts in slept the sleeps that succeed.
func (p *plan) future(slept *int) future.Future[nothing] {
	switch p.kind {
	case sleepPlan:
		return future.Map(core.Sleep(p.d), func(_ nothing, err error) (nothing, error) {
			if err == nil {
				*slept++
			}
			return nothing{}, err
		})
	case timeoutPlan:
		return core.Timeout(p.d, p.first.future(slept))
	case shieldPlan:
		return core.Shield(p.d, p.first.future(slept))
	}
	return core.Async(func(task *core.Task) (nothing, error) {
		_ = await(task, p.first.future(slept))
		return future.Await(task, p.second.future(slept))
	})
}

// model predicts how p ends if it starts at now and is cancelled at cancelAt.
func (p *plan) model(now, cancelAt time.Duration, slept *int) (end time.Duration, err error) {
	switch {
	case p.kind == shieldPlan:
		return p.first.model(now, max(now, cancelAt)+p.d, slept)
	case p.kind == timeoutPlan:
		end, err = p.first.model(now, min(cancelAt, now+p.d), slept)
		if err == context.Canceled && end >= now+p.d && end < cancelAt {
			err = os.ErrDeadlineExceeded
		}
		return end, err
	case cancelAt <= now:
		return now, context.Canceled
	case p.kind == sequencePlan:
		now, _ = p.first.model(now, cancelAt, slept)
		return p.second.model(now, cancelAt, slept)
	case cancelAt < now+p.d:
		return cancelAt, context.Canceled
	}
	*slept++
	return now + p.d, nil
}

func TestRandomCancellationsFollowTheModel(t *testing.T) {
	paused(t, func(t *testing.T, task *core.Task) {
		outcomes := map[error]int{}
		for seed := range uint64(scaled(500)) {
			random := rand.New(rand.NewPCG(seed, 0))
			p, abortAt := randomPlan(random, 5), 2*randomSpan(random)
			var slept, wantSlept int
			wantEnd, wantErr := p.model(0, abortAt, &wantSlept)
			outcomes[wantErr]++

			began, h := task.Core().Now(), core.Spawn(task, p.future(&slept))
			if _ = await(task, core.Timeout(abortAt, h.Join())); !h.Finished() {
				h.Abort()
			}
			require.ErrorIs(t, await(task, h.Join()), wantErr, "seed %d", seed)
			require.Equal(t, wantEnd, task.Core().Now().Sub(began), "seed %d", seed)
			require.Equal(t, wantSlept, slept, "seed %d", seed)
		}
		assert.Len(t, outcomes, 3, "success, timeout and abort all occur")
	})
}
