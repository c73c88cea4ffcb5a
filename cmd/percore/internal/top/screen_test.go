package top

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

const hostile = "\x1b]0;x\a\x1b[5m\r\n\u009b\u202e\xff日本語"

// sample is a runtime after the given number of seconds, in each of which task
// n was busy for n ms and each core for half the time.
func sample(cores, tasks, seconds int) *snapshot.Snapshot {
	age := time.Duration(seconds) * time.Second
	s := &snapshot.Snapshot{Time: time.Unix(1e9, 0).Add(age), Backend: "epoll", QueueCount: cores, TaskCount: tasks}
	for i := range cores {
		s.Cores = append(s.Cores, snapshot.Core{Index: i, Busy: age / 2, Polls: 1234 * uint64(seconds)})
		s.Queues = append(s.Queues, snapshot.Queue{Core: i, Name: "default"})
	}
	for n := 1; n <= tasks; n++ {
		s.Tasks = append(s.Tasks, snapshot.Task{
			ID: uint64(n), Name: fmt.Sprintf("job-%03d", n), State: core.Waiting, Awaiting: "read",
			Busy: age / 1000 * time.Duration(n), WokenBy: "task", WokenByTask: 1, Spawned: "/src/main.go:7",
		})
	}
	return s
}

// withText puts text in every string of s, and stalls its first task.
func withText(s *snapshot.Snapshot, text string) *snapshot.Snapshot {
	s.Backend, s.Queues[0].Name = text, text
	s.Tasks[0].Name, s.Tasks[0].Spawned, s.Tasks[0].State = text, text, core.Stalled
	s.Tasks[1] = snapshot.Task{Name: text, Spawned: text, Queue: text, State: core.TaskState(text), Awaiting: text, WokenBy: text, Busy: time.Hour}
	return s
}

func assertInert(t *testing.T, text string) {
	t.Helper()
	assert.True(t, utf8.ValidString(text))
	assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", text)
}

func open(width, height int, msgs ...tea.Msg) tea.Model {
	return send(send(newScreen("target", nil), tea.WindowSizeMsg{Width: width, Height: height}), msgs...)
}

func send(m tea.Model, msgs ...tea.Msg) tea.Model {
	for _, msg := range msgs {
		m, _ = m.Update(msg)
	}
	return m
}

func key(code rune) tea.Msg            { return tea.KeyPressMsg{Code: code} }
func got(s *snapshot.Snapshot) tea.Msg { return answer{snapshot: s} }
func shown(m tea.Model) string         { return ansi.Strip(m.View().Content) }
func jobs(m tea.Model) (names []string) {
	return regexp.MustCompile(`job-\d+`).FindAllString(shown(m), -1)
}

func TestRatesComeFromTwoSnapshots(t *testing.T) {
	m := open(140, 30, got(sample(1, 20, 5)))
	assert.NotContains(t, shown(m), "%")
	m = send(m, got(sample(1, 20, 7)))
	assert.Regexp(t, `50\.0% .* 1234 `, shown(m))
	assert.Regexp(t, `job-020 +waiting +2\.0% +140\.0ms +0 +read +task 1 .* main.go:7`, shown(m))
	assert.Regexp(t, `job-020 +waiting +- `, shown(send(m, got(sample(1, 20, 1)))), "a restarted program has no rates yet")
}

func TestBusiestMeansBusiestNow(t *testing.T) {
	before, now := sample(1, 3, 1), sample(1, 3, 2)
	before.Tasks[0].Busy, now.Tasks[0].Busy = time.Hour, time.Hour
	assert.Equal(t, []string{"job-003", "job-002", "job-001"}, jobs(open(80, 24, got(before), got(now))))
}

func TestKeysSortAndScroll(t *testing.T) {
	s := sample(1, 50, 1)
	s.Tasks[6].Polls, s.Tasks[8].Name = 9, "job-000"
	m := open(80, 24, got(s))
	page := len(jobs(m))
	for _, step := range []struct {
		key   rune
		first int
	}{
		{'b', 50}, {'p', 7}, {'n', 0}, {'i', 1}, {tea.KeyUp, 1}, {tea.KeyDown, 2}, {tea.KeyPgDown, 2 + page}, {tea.KeyPgUp, 2},
		{tea.KeyEnd, 51 - page}, {tea.KeyDown, 51 - page}, {tea.KeyHome, 1},
	} {
		m = send(m, key(step.key))
		assert.Equal(t, fmt.Sprintf("job-%03d", step.first), jobs(m)[0], key(step.key))
	}
	assert.Len(t, jobs(send(m, key(tea.KeyEnd), got(sample(1, 3, 2)))), 3, "the list shrank under the scroll")
	_, cmd := m.Update(key('q'))
	assert.Equal(t, tea.QuitMsg{}, cmd())
}

func TestNextFetchAsksForTheChosenOrder(t *testing.T) {
	var asked snapshot.Order
	m := newScreen("target", func(order snapshot.Order) (*snapshot.Snapshot, error) {
		asked = order
		return sample(1, 1, 1), nil
	})
	_, fetch := send(m, key('p')).Update(due{})
	fetch()
	assert.Equal(t, snapshot.ByPolls, asked)
}

func TestPauseFreezesTheView(t *testing.T) {
	m := open(80, 24, got(sample(1, 1, 1)), key(tea.KeySpace), got(sample(1, 2, 2)))
	assert.Contains(t, shown(m), "PAUSED")
	assert.Len(t, jobs(m), 1)
	assert.Len(t, jobs(send(m, key(tea.KeySpace), got(sample(1, 2, 3)))), 2)
}

func TestStallStandsOutAmongManyCoresInEveryOrder(t *testing.T) {
	s := sample(64, 50, 1)
	s.Cores[63].Stalled = true
	s.Tasks[25].Core, s.Tasks[25].State = 63, core.Stalled
	for name := range sortKeys {
		m := open(80, 24, got(s), key(rune(name[0])))
		assert.Contains(t, shown(m), "STALL: core 63 is held by job-026 (main.go:7)")
		assert.Equal(t, "job-026", jobs(m)[1])
		assert.Equal(t, 3, strings.Count(m.View().Content, string(alarm)), "the notice, the core and the task")
	}
}

func TestViewOutlivesItsTarget(t *testing.T) {
	m, retry := open(80, 24, got(sample(1, 1, 1))).Update(answer{err: errors.New("connection refused")})
	require.NotNil(t, retry)
	assert.Contains(t, shown(m), "retrying: connection refused")
	assert.Len(t, jobs(m), 1)
	m = send(m, got(sample(1, 2, 9)))
	assert.NotContains(t, shown(m), "retrying")
	assert.NotContains(t, shown(m), "%", "no rate spans the gap")
	assert.Len(t, jobs(m), 2)
}

func TestViewFitsEverySizeAndTextStaysText(t *testing.T) {
	ours := strings.NewReplacer("\x1b[m", "", "\x1b["+string(strong)+"m", "", "\x1b["+string(faint)+"m", "",
		"\x1b["+string(heading)+"m", "", "\x1b["+string(warning)+"m", "", "\x1b["+string(alarm)+"m", "")
	m := open(0, 0, got(withText(sample(9, 20, 1), hostile)), key(tea.KeyDown))
	for _, m := range []tea.Model{open(0, 0), m, send(m, answer{err: errors.New(hostile)})} {
		for _, width := range []int{0, 1, 33, 80, 400} {
			for _, height := range []int{1, 2, 5, 12, 24, 100} {
				view := ours.Replace(send(m, tea.WindowSizeMsg{Width: width, Height: height}).View().Content)
				assertInert(t, view)
				lines := strings.Split(view, "\n")
				assert.Len(t, lines, height)
				for _, l := range lines {
					assert.LessOrEqual(t, ansi.StringWidth(l), width)
				}
			}
		}
	}
}

func TestCountsFitTheirColumn(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 99999: "99999", 99999.7: "100.0k", 999_960: "1.0M", 1 << 64: "18.4E"} {
		assert.Equal(t, want, count(n))
	}
}
