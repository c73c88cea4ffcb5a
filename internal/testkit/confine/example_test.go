package confine_test

import (
	"fmt"

	"github.com/percore/percore/internal/testkit/confine"
)

// Exec returns only when it cannot start the program.
func ExampleExec() {
	fmt.Println(confine.Exec("podman", "uname", "-r"))
	// Output: unknown profile "podman": want old-kernel, docker, memlock or errno=EPERM|ENOSYS|EACCES|ENOMEM
}
