package coro

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func Example() {
	var thread Thread
	var r *Routine
	r = thread.Start(bodyFunc(func() {
		fmt.Println("before")
		r.Suspend()
		fmt.Println("after")
	}))
	for !r.Resume(&thread) {
		fmt.Println("suspended")
	}
	// Output:
	// before
	// suspended
	// after
}

// claim returns a Thread that the test's goroutine owns, as a core does.
func claim(t *testing.T) *Thread {
	runtime.LockOSThread()
	thread := new(Thread)
	thread.Claim()
	t.Cleanup(func() {
		thread.Close(func(p *Panic) { t.Error(p) })
		runtime.UnlockOSThread()
	})
	return thread
}

func start(thread *Thread, body func(*Routine)) (r *Routine) {
	r = thread.Start(bodyFunc(func() { body(r) }))
	return r
}

func elsewhere(f func()) {
	done := make(chan struct{})
	go func() { defer close(done); f() }()
	<-done
}

func TestClaimedThreadReusesRoutinesWithoutAllocating(t *testing.T) {
	thread := claim(t)
	runs := 0
	body := bodyFunc(func() { runs++ })
	assert.Zero(t, testing.AllocsPerRun(100, func() { thread.Start(body).Resume(thread) }))
	assert.Equal(t, 101, runs)
	assert.Len(t, thread.live, 1)
}

func TestIdleRoutinesFollowDemand(t *testing.T) {
	thread := claim(t)
	due := false
	thread.TrimLater = func() { due = true }
	period := func(demand int) {
		var busy []*Routine
		for range demand {
			r := start(thread, (*Routine).Suspend)
			require.False(t, r.Resume(thread))
			busy = append(busy, r)
		}
		for _, r := range busy {
			require.True(t, r.Resume(thread))
		}
		require.True(t, due)
		due = false
		for more := true; more; {
			more = thread.Trim()
		}
	}
	period(2000)
	made := slices.Clone(thread.live)
	period(2000)
	assert.True(t, slices.Equal(made, thread.live), "steady demand makes and ends none")
	period(1000)
	assert.Len(t, thread.live, 1000)
	period(1)
	assert.Len(t, thread.idle, minKept)
	assert.Len(t, thread.live, minKept)
	assert.False(t, due, "a thread with few needs no timer")
}

func TestZeroThreadKeepsNothing(t *testing.T) {
	var thread Thread
	r := start(&thread, func(*Routine) {})
	require.True(t, r.Resume(&thread))
	assert.Empty(t, thread.idle)
	_, alive := r.next()
	assert.False(t, alive)
}

func TestCurrentFollowsTheRunningGoroutine(t *testing.T) {
	thread := claim(t)
	outer := start(thread, func(outer *Routine) {
		start(thread, func(inner *Routine) {
			assert.True(t, thread.Current() && inner.Current())
			assert.False(t, outer.Current())
		}).Resume(thread)
		assert.True(t, thread.Current() && outer.Current())
		elsewhere(func() { assert.False(t, thread.Current() || outer.Current()) })
	})
	require.True(t, outer.Resume(thread))
	assert.True(t, thread.Current())
	assert.False(t, outer.Current())
	thread.Disown()
	assert.False(t, thread.Current())
}

func TestEndedRoutineIsNotTheGoroutineThatReusesItsDescriptor(t *testing.T) {
	var thread Thread
	dead := start(&thread, func(*Routine) { panic("boom") })
	require.NotNil(t, Catch(func() { dead.Resume(&thread) }))
	start(&thread, func(*Routine) { assert.False(t, dead.Current()) }).Resume(&thread)
}

func explode(*Routine) { panic([]string{"not comparable"}) }

func exit(*Routine) { runtime.Goexit() }

func TestLockedThreadSurvivesItsBodies(t *testing.T) {
	for name, c := range map[string]struct {
		body  func(*Routine)
		value any
	}{
		"explode": {explode, []string{"not comparable"}},
		"exit":    {exit, ErrGoexit},
	} {
		t.Run(name, func(t *testing.T) {
			thread := claim(t)
			deferred := false
			outer := start(thread, func(*Routine) {
				defer func() { deferred = true }()
				start(thread, c.body).Resume(thread)
			})
			p := Catch(func() { outer.Resume(thread) })
			require.NotNil(t, p)
			assert.Equal(t, c.value, p.Value)
			assert.Contains(t, p.Error(), "coro."+name, "the stack is the culprit's")
			assert.True(t, deferred)
			assert.True(t, thread.Current())
			assert.Empty(t, thread.live)
			assert.True(t, start(thread, func(*Routine) {}).Resume(thread))
		})
	}
}

func TestGuardSurvivesGoexitOnALockedThread(t *testing.T) {
	claim(t)
	assert.Nil(t, Guard(func() {}))
	assert.Equal(t, "boom", Guard(func() { panic("boom") }).Value)
	assert.Equal(t, ErrGoexit, Guard(runtime.Goexit).Value)
}

func TestResumeAwayFromHomePanicsInsteadOfThrowing(t *testing.T) {
	thread := claim(t)
	r := start(thread, (*Routine).Suspend)
	require.False(t, r.Resume(thread))
	elsewhere(func() { assert.Panics(t, func() { r.Resume(new(Thread)) }) })
	assert.True(t, r.Resume(thread))
}

func TestCloseUnwindsEveryBodyAndReportsTheirPanics(t *testing.T) {
	thread := claim(t)
	unwound := 0
	for _, cleanUp := range []func(*Routine){func(*Routine) {}, (*Routine).Suspend, explode, exit} {
		start(thread, func(r *Routine) {
			defer func() {
				assert.True(t, thread.Current())
				unwound++
			}()
			defer cleanUp(r)
			r.Suspend()
			t.Error("the body went on")
		}).Resume(thread)
	}
	var reported []any
	thread.Close(func(p *Panic) { reported = append(reported, p.Value) })
	assert.Equal(t, 4, unwound)
	assert.ElementsMatch(t, []any{[]string{"not comparable"}, ErrGoexit}, reported)
	assert.Empty(t, thread.live)
}

func TestDeferRunByCloseCanStartARoutine(t *testing.T) {
	thread := claim(t)
	ran := false
	start(thread, func(r *Routine) {
		defer func() { start(thread, func(*Routine) { ran = true }).Resume(thread) }()
		r.Suspend()
	}).Resume(thread)
	start(thread, func(*Routine) {}).Resume(thread) // idle, and the first to be stopped
	thread.Close(func(p *Panic) { t.Error(p) })
	assert.True(t, ran)
	assert.Empty(t, thread.live)
}

func TestCloseEndsARoutineThatNeverRan(t *testing.T) {
	thread := claim(t)
	start(thread, func(*Routine) { t.Error("the body ran") })
	thread.Close(func(p *Panic) { t.Error(p) })
	assert.Empty(t, thread.live)
}
