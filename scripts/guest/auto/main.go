// Auto prints the backend that percore picks by itself, for scripts/test-kernels.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/percore/percore/core"
)

func main() {
	err := core.Run(context.Background(), core.Config{Cores: 1, Backend: core.Auto}, func(t *core.Task) error {
		_, err := fmt.Println(t.Core().Runtime().Backend().Name)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
