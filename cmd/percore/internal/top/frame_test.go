package top

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/percore/percore/internal/snapshot"
)

func TestCoreThatIsMuchBlockedStandsOut(t *testing.T) {
	began := time.Unix(0, 0)
	rows := frame{
		snapshot.Snapshot{Time: began, Cores: []snapshot.Core{{Index: 0}, {Index: 1}}},
		snapshot.Snapshot{Time: began.Add(time.Second), Cores: []snapshot.Core{
			{Index: 0, Blocked: 10 * time.Millisecond}, {Index: 1, Blocked: 750 * time.Millisecond},
		}},
	}.coreRows()
	blocked := slices.Index(coreColumns, column{"BLOCKED", 7, 0})
	assert.Equal(t, []string{"1.0%", "75.0%"}, []string{rows[0].cells[blocked], rows[1].cells[blocked]})
	assert.Equal(t, []style{plain, warning}, []style{rows[0].style, rows[1].style})
}
