package serve_test

import (
	"context"
	"fmt"

	"github.com/percore/percore/internal/bench/result"
	"github.com/percore/percore/internal/bench/serve"
)

func ExampleSpec_Run() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	spec := serve.Spec{Load: result.Echo.Usual(), Server: "epoll", Listen: "127.0.0.1:0"}
	err := spec.Run(ctx, func(status func() serve.Status) {
		fmt.Println("serving on", status().Backend)
		stop()
	})
	fmt.Println(err)
	// Output:
	// serving on epoll
	// <nil>
}
