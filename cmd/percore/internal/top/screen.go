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
	chosen        subject // what a proxy's view scrolls through
	scroll        int     // the first row shown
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

// A subject is what fills the lower part of the screen.
type subject uint8

const (
	connections subject = iota
	listeners
	upstreams
	tasks
	subjects
)

var subjectKeys = map[string]subject{"c": connections, "l": listeners, "u": upstreams, "t": tasks}

func (s screen) subject() subject {
	if s.frame.now.Proxy == nil {
		return tasks
	}
	return s.chosen
}

// A listing is the table of a subject.
type listing struct {
	columns []column
	rows    []row
	total   int // including those that the snapshot leaves out
	caption string
}

func (s screen) listing() listing {
	f := s.frame
	switch p := f.now.Proxy; s.subject() {
	case connections:
		return listing{connectionColumns, f.connectionRows(), p.ConnectionCount, "connections"}
	case listeners:
		return listing{listenerColumns, f.listenerRows(), p.ListenerCount, "listeners"}
	case upstreams:
		return listing{upstreamColumns, f.upstreamRows(), p.UpstreamCount, "upstreams"}
	}
	return listing{taskColumns, f.taskRows(s.order), f.now.TaskCount, "by " + string(s.order)}
}

// keys says what the user can press.
func (s screen) keys() string {
	switch {
	case s.frame.now.Proxy == nil:
		return "q quit  b/p/n/i sort  ↑↓ scroll  space pause"
	case s.chosen == tasks:
		return "q quit  tab or c/l/u/t view  b/p/n/i sort  ↑↓ scroll  space pause"
	}
	return "q quit  tab or c/l/u/t view  ↑↓ scroll  space pause"
}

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
	s.scroll = max(min(s.scroll, len(s.listing().rows)-s.page(s.head())), 0)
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
		s.scroll = len(s.listing().rows)
	case "tab":
		s.chosen, s.scroll = (s.chosen+1)%subjects, 0
	default:
		if order, ok := sortKeys[key]; ok {
			s.order, s.chosen, s.scroll = order, tasks, 0
		}
		if chosen, ok := subjectKeys[key]; ok {
			s.chosen, s.scroll = chosen, 0
		}
	}
	return nil
}

func (s screen) View() tea.View {
	lines, list := s.head(), s.listing()
	end := min(s.scroll+s.page(lines), len(list.rows))
	if len(s.frame.now.Cores) > 0 {
		all := table(list.columns, list.rows, s.width)
		lines = append(append(lines, all[0]), all[1:][s.scroll:end]...)
	}
	rendered := make([]string, max(s.height, 1))
	for i, l := range lines[:min(len(lines), len(rendered))] {
		if s.err != nil && i > 1 {
			l.style = faint
		}
		rendered[i] = l.render(s.width)
	}
	rendered[len(rendered)-1] = line{fmt.Sprintf("%d-%d of %d %s   %s",
		min(s.scroll+1, end), end, list.total, list.caption, s.keys()), faint}.render(s.width)
	view := tea.NewView(strings.Join(rendered, "\n"))
	view.AltScreen = true
	return view
}

// page returns the number of rows that fit between head, their heading and the keys.
func (s screen) page(head []line) int { return max(s.height-len(head)-2, 0) }

// head returns everything above the listing.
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
			// Trouble must not be among the rows that are cut.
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
	switch p := f.now.Proxy; s.subject() {
	case tasks:
		section(coreColumns, f.coreRows(), len(f.now.Cores), (s.height-4)/4)
		section(queueColumns, f.queueRows(), f.now.QueueCount, (s.height-6)/6)
	case connections:
		section(listenerColumns, f.listenerRows(), p.ListenerCount, (s.height-4)/5)
		section(upstreamColumns, f.upstreamRows(), p.UpstreamCount, (s.height-4)/4)
	}
	return lines
}
