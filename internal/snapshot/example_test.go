package snapshot_test

import (
	"fmt"
	"slices"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/snapshot"
)

func ExampleOrder_Compare() {
	tasks := []*snapshot.Task{{Name: "calm", Polls: 1}, {Name: "busy", Polls: 9}, {Name: "stuck", State: core.Stalled}}
	slices.SortFunc(tasks, snapshot.ByPolls.Compare)
	fmt.Println(tasks[0].Name, tasks[1].Name, tasks[2].Name)
	// Output: stuck busy calm
}
