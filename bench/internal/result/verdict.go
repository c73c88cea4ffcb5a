package result

import "strings"

// Margin is the difference within which two contenders are level.
const Margin = 0.05

// A Finding is what the rounds say about one contender against another.
type Finding int

// The findings.
const (
	Undecided Finding = iota // the interval spans 1 and is wide: more rounds may tell
	Ahead
	Behind
	Level  // the interval spans 1, within the Margin
	Unsure // there were errors, empty rounds or too few rounds
)

// A Verdict compares two contenders that the run was made to compare: io_uring
// with epoll, or the user's own with each other.
type Verdict struct {
	// Contender is compared with Ratio.Against.
	Contender string
	Ratio     Ratio
	Finding   Finding
	// Backends says that Contender is io_uring, and the other epoll.
	Backends bool
	// LoadLimited says that the load generator may have capped either side.
	LoadLimited bool
}

func (f *File) verdicts(t Table) []Verdict {
	var all []Verdict
	judge := func(row, base *Row, backends bool) {
		if row != nil && base != nil {
			ratio := *t.Compare(row, base)
			all = append(all, Verdict{row.Name, ratio, ratio.finding(), backends, row.LoadLimited || base.LoadLimited})
		}
	}
	percore := t.complete(ioUring)
	judge(percore, t.complete(epoll), true)
	if percore == nil {
		percore = t.complete(epoll)
	}
	var own []*Row
	for i := range t.Rows {
		if row := &t.Rows[i]; f.isUsers(row.Contender) {
			for _, earlier := range own {
				judge(row, earlier, false)
			}
			own = append(own, row)
		}
	}
	if len(own) == 1 {
		judge(own[0], percore, false)
	}
	return all
}

// isUsers reports whether the user brought c, as a command or as an address.
func (f *File) isUsers(c Contender) bool {
	return c.Backend == "" && (strings.Contains(c.Detail, "{port}") || len(f.Settings.ServerCPUs) == 0)
}

func (r Ratio) finding() Finding {
	switch {
	case r.Outcome == Win:
		return Ahead
	case r.Outcome == Loss:
		return Behind
	case r.Outcome != Tie:
		return Unsure
	case r.Low >= 1-Margin && r.High <= 1+Margin:
		return Level
	}
	return Undecided
}
