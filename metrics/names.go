package metrics

import (
	"cmp"
	"strings"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

// maxText is the most bytes of a name that are reported.
const maxText = 200

// clip makes a program's text valid UTF-8 of a bounded length.
func clip(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// queuesByName adds up those of a core's queues whose clipped names are equal,
// since a name is all that tells queues apart and one repeated series would
// fail a whole scrape.
func queuesByName(coreIndex int, queues []core.QueueStats) []snapshot.Queue {
	var sums []snapshot.Queue
	places := map[string]int{}
	for _, q := range queues {
		name := clip(q.Name)
		if _, seen := places[name]; !seen {
			places[name] = len(sums)
			sums = append(sums, snapshot.Queue{Core: coreIndex, Name: name})
		}
		sum := &sums[places[name]]
		sum.Shares += q.Shares
		sum.Tasks += q.Tasks
		sum.Polls += q.Polls
		sum.Busy += q.Busy
		if q.Latency > 0 {
			sum.Latency = min(q.Latency, cmp.Or(sum.Latency, q.Latency))
		}
	}
	return sums
}
