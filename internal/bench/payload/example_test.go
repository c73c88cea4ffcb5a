package payload_test

import (
	"fmt"

	"github.com/percore/percore/internal/bench/payload"
)

func ExampleMatches() {
	sent := payload.At(1000, 64)
	fmt.Println(payload.Matches(1000, sent), payload.Matches(1001, sent))
	// Output: true false
}
