// Package deploy holds the files for running percore in containers and as a service.
package deploy

import _ "embed"

// Seccomp is seccomp.json: a profile for container runtimes that allows io_uring.
//
//go:embed seccomp.json
var Seccomp string
