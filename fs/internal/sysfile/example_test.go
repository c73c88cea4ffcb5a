package sysfile_test

import (
	"fmt"

	"github.com/percore/percore/fs/internal/sysfile"
)

func ExampleMakeAligned() {
	p := sysfile.MakeAligned(8192, 4096)
	fmt.Println(len(p), sysfile.IsAligned(p, 4096), sysfile.IsAligned(p[512:], 4096))
	// Output: 8192 true false
}
