package filedriver_test

import (
	"fmt"

	"github.com/percore/percore/internal/filedriver"
)

func ExampleMakeAligned() {
	p := filedriver.MakeAligned(8192, 4096)
	fmt.Println(len(p), filedriver.IsAligned(p, 4096), filedriver.IsAligned(p[512:], 4096))
	// Output: 8192 true false
}
