package result

import (
	"cmp"
	"slices"
)

// A Capacity is the highest offered rate at which a contender kept its p99
// within Settings.P99Limit, kept up and made no error, as it did at every lower
// rate tried. A lucky pass above a failure does not count.
type Capacity struct {
	Load      Load // with Rate zero
	Contender string
	Rate      int // zero if even the lowest rate failed
	FailedAt  int // the next rate tried; zero if none failed
	// LoadLimited says that the failure may be the load generator's.
	LoadLimited bool
}

func (s *Summary) capacities() []Capacity {
	if s.Settings.P99Limit == 0 {
		return nil
	}
	var loads []Load
	ladders := map[Load][]Table{}
	for _, t := range s.Tables {
		if !t.OpenLoop() {
			continue
		}
		load := t.Load
		load.Rate = 0
		if ladders[load] == nil {
			loads = append(loads, load)
		}
		ladders[load] = append(ladders[load], t)
	}
	var all []Capacity
	for _, load := range loads {
		slices.SortFunc(ladders[load], func(a, b Table) int { return cmp.Compare(a.Rate, b.Rate) })
		for _, contender := range s.Contenders {
			c := Capacity{Load: load, Contender: contender.Name}
			for _, t := range ladders[load] {
				row := t.Row(contender.Name)
				if row == nil {
					continue
				}
				if row.Errors > 0 || row.FellBehind || row.Latency.Samples == 0 || row.Latency.P99 > s.Settings.P99Limit {
					c.FailedAt, c.LoadLimited = t.Rate, row.LoadLimited
					break
				}
				c.Rate = t.Rate
			}
			if c.Rate > 0 || c.FailedAt > 0 {
				all = append(all, c)
			}
		}
	}
	return all
}
