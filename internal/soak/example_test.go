package soak_test

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/percore/percore/internal/soak"
)

func ExampleRun() {
	config := soak.Config{Program: "./absent", Backend: "epoll", Cores: 1, Duration: time.Minute}
	fmt.Println(soak.Run(context.Background(), config, io.Discard))
	// Output: fork/exec ./absent: no such file or directory
}
