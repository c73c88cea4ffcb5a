// Confine runs a program under one of package confine's profiles, and exits with the program's status.
//
//	confine PROFILE PROGRAM [ARGUMENT...]
//	go test -exec "confine docker" ./...
package main

import (
	"fmt"
	"os"

	"github.com/percore/percore/internal/testkit/confine"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: confine old-kernel|docker|memlock|errno=NAME PROGRAM [ARGUMENT...]")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, "confine:", confine.Exec(os.Args[1], os.Args[2], os.Args[3:]...))
	os.Exit(2)
}
