package pattern_test

import (
	"fmt"

	"github.com/percore/percore/internal/testkit/pattern"
)

func ExampleCheck() {
	fmt.Println(pattern.Check(1<<20+5, pattern.At(1<<20, 100)[5:]))
	fmt.Println(pattern.Check(6, pattern.At(5, 100)))
	// Output:
	// <nil>
	// the stream is wrong at byte 6, within 100 bytes from 6
}
