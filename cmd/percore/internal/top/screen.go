package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/percore/percore/internal/snapshot"
)

// A screen is the live view. One fetch or one timer is outstanding at any time.
type screen struct {
	target string
	fetch  func(snapshot.Order) (*snapshot.Snapshot, error)

	frame frame
	// err is why the last fetch failed. The frame then stays, faded.
	err error

	width, height int
	order         snapshot.Order
	scroll        int // the first task shown
	paused        bool
}

type (
	// due says that it is time for the next fetch.
	due struct{}
	// An answer is the outcome of a fetch.
	answer struct {
		snapshot *snapshot.Snapshot
		err      error
	}
)

var sortKeys = map[string]snapshot.Order{"b": snapshot.ByBusy, "p": snapshot.ByPolls, "n": snapshot.ByName, "i": snapshot.ByID}

func newScreen(target string, fetch func(snapshot.Order) (*snapshot.Snapshot, error)) screen {
	return screen{target: target, fetch: fetch, order: snapshot.ByBusy}
}

func (s screen) Init() tea.Cmd {
	return func() tea.Msg {
		snap, err := s.fetch(s.order)
		return answer{snap, err}
	}
}

func (s screen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	wait := func() tea.Cmd { return tea.Tick(interval, func(time.Time) tea.Msg { return due{} }) }
	switch msg := msg.(type) {
	case due:
		if s.paused {
			return s, wait()
		}
		return s, s.Init()
	case answer:
		s.take(msg)
		cmd = wait()
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		cmd = s.press(msg.String())
	}
	s.scroll = max(min(s.scroll, len(s.frame.now.Tasks)-s.page(s.head())), 0)
	return s, cmd
}

func (s *screen) take(a answer) {
	switch {
	case s.paused:
		return
	case a.err != nil:
	case s.err != nil: // it may be another process now
		s.frame = frame{now: *a.snapshot}
	default:
		s.frame = frame{s.frame.now, *a.snapshot}
	}
	s.err = a.err
}

func (s *screen) press(key string) tea.Cmd {
	switch key {
	case "q", "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	case "space":
		s.paused = !s.paused
	case "up", "k":
		s.scroll--
	case "down", "j":
		s.scroll++
	case "pgup":
		s.scroll -= s.page(s.head())
	case "pgdown":
		s.scroll += s.page(s.head())
	case "home", "g":
		s.scroll = 0
	case "end", "G":
		s.scroll = len(s.frame.now.Tasks)
	default:
		if order, ok := sortKeys[key]; ok {
			s.order, s.scroll = order, 0
		}
	}
	return nil
}

func (s screen) View() tea.View {
	lines := s.head()
	page, listed := s.page(lines), len(s.frame.now.Tasks)
	end := min(s.scroll+page, listed)
	if len(s.frame.now.Cores) > 0 {
		tasks := table(taskColumns, s.frame.taskRows(s.order), s.width)
		lines = append(append(lines, tasks[0]), tasks[1:][s.scroll:end]...)
	}
	rendered := make([]string, max(s.height, 1))
	for i, l := range lines[:min(len(lines), len(rendered))] {
		if s.err != nil && i > 1 {
			l.style = faint
		}
		rendered[i] = l.render(s.width)
	}
	rendered[len(rendered)-1] = line{fmt.Sprintf("%d-%d of %d by %s   q quit  b/p/n/i sort  ↑↓ scroll  space pause",
		min(s.scroll+1, end), end, s.frame.now.TaskCount, s.order), faint}.render(s.width)
	view := tea.NewView(strings.Join(rendered, "\n"))
	view.AltScreen = true
	return view
}

// page returns the number of tasks that fit between head, their heading and the keys.
func (s screen) page(head []line) int { return max(s.height-len(head)-2, 0) }

// head returns everything above the tasks.
func (s screen) head() []line {
	title := line{"percore top   " + s.target, strong}
	if s.paused {
		title = line{"PAUSED        " + s.target, warning}
	}
	f, status := s.frame, line{"Connecting…", faint}
	notice, _ := f.stalls()
	if len(f.now.Cores) > 0 {
		status = f.summary()
	}
	if s.err != nil {
		status = line{"No data, retrying: " + s.err.Error(), warning}
		notice = line{text: "The view below is from " + f.now.Time.Local().Format(time.TimeOnly) + "."}
	}
	if len(f.now.Cores) == 0 {
		return []line{title, status}
	}
	lines := []line{title, status, notice}
	section := func(columns []column, rows []row, total, room int) {
		if room < 2 {
			return
		}
		if total > room || len(rows) > room {
			// Stalls must not be among the rows that are cut.
			urgency := map[style]int{alarm: 2, warning: 1}
			slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(urgency[b.style], urgency[a.style]) })
			rows = rows[:min(len(rows), room-1)]
		}
		lines = append(lines, table(columns, rows, s.width)...)
		if total > len(rows) {
			lines = append(lines, more(total-len(rows)))
		}
		lines = append(lines, line{})
	}
	section(coreColumns, f.coreRows(), len(f.now.Cores), (s.height-4)/4)
	section(queueColumns, f.queueRows(), f.now.QueueCount, (s.height-6)/6)
	return lines
}
