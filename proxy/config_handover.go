package proxy

import (
	"fmt"
	"regexp"

	"github.com/percore/percore/internal/spelling"
)

var networkAddress = regexp.MustCompile(`^[^/@]*:\d+$`)

// notAPath says why a value of Config.Handover was not meant as a path, if it was not.
func notAPath(value string) error {
	if spelling.On(value) || networkAddress.MatchString(value) {
		return fmt.Errorf("want the path of a Unix socket, as in /run/percore/handover, not %q", value)
	}
	return nil
}

func (v checker) handover(path string) {
	if err := notAPath(path); err != nil {
		v.try(err)
		return
	}
	v.bind(unixPrefix+path, false)
}
