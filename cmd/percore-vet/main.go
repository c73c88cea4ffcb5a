// Percore-vet finds the mistakes in percore programs that the compiler lets
// through: futures that nobody awaits, calls that block a core, and awaits with
// another function's task.
//
// Usage:
//
//	go vet -vettool=$(which percore-vet) ./...
//
// The comment //percore:ok marks a line as meant.
package main

import (
	"golang.org/x/tools/go/analysis/unitchecker"

	"github.com/percore/percore/cmd/percore-vet/internal/check"
)

func main() {
	unitchecker.Main(check.Dropped, check.Blocking, check.Await)
}
