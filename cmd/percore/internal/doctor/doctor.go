// Package doctor finds out how percore would run on this machine, and why. It
// starts real runtimes to learn that, so it cannot disagree with them.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/percore/percore/core"
	"github.com/percore/percore/internal/backend"
	"github.com/percore/percore/internal/host"
)

// A Report is the doctor's findings.
type Report struct {
	Kernel string `json:"kernel"`
	// Backend is empty if none that was asked for starts. Reason then says why not.
	Backend  core.Backend `json:"backend"`
	Reason   string       `json:"reason"`
	Remedy   string       `json:"remedy"`
	Features []string     `json:"features"`
	// Cores is the default number of cores, or zero if Backend is empty.
	Cores    int     `json:"cores"`
	Backends []Trial `json:"backends"`
	Limits   []Limit `json:"limits"`
}

// A Trial is the outcome of starting one backend by name.
type Trial struct {
	Name   core.Backend `json:"name"`
	Starts bool         `json:"starts"`
	Reason string       `json:"reason,omitempty"`
	Remedy string       `json:"remedy,omitempty"`
}

// Examine reports on a runtime with the default settings and the given backend.
// If that cannot start, the error is the runtime's and the Report still holds
// all the rest.
func Examine(asked core.Backend) (Report, error) {
	// This comes before the trials, whose locked memory the kernel frees late.
	info, cores, startErr := try(core.Config{Backend: asked})
	report := Report{
		Backend: info.Name, Reason: info.Reason, Remedy: info.Remedy,
		Features: append([]string{}, info.Features...), Cores: cores,
	}
	levels, _ := backend.Choices(string(core.Auto)) // Auto is always known
	for _, level := range levels {
		trial := Trial{Name: core.Backend(level.Name), Starts: true}
		if trial.Name != report.Backend {
			if info, _, err := try(core.Config{Backend: trial.Name, Cores: 1}); err != nil {
				trial.Starts, trial.Reason, trial.Remedy = false, info.Reason, info.Remedy
			}
		}
		report.Backends = append(report.Backends, trial)
	}
	var name unix.Utsname
	unameErr := os.NewSyscallError("uname", unix.Uname(&name))
	report.Kernel = fmt.Sprintf("%s %s %s",
		unix.ByteSliceToString(name.Sysname[:]), unix.ByteSliceToString(name.Release[:]), unix.ByteSliceToString(name.Machine[:]))
	allowed, limitsErr := readAllowance()
	report.Limits = limits(host.This, allowed, max(cores, 1))
	return report, errors.Join(startErr, unameErr, limitsErr)
}

// try starts a runtime and stops it. If it cannot start, info explains that.
func try(config core.Config) (info core.BackendInfo, cores int, err error) {
	rt, err := core.Start(config)
	if err != nil {
		// The runtime's own wording repeats the cause and the remedy.
		detail := err
		for strings.HasPrefix(detail.Error(), "percore: ") && errors.Unwrap(detail) != nil {
			detail = errors.Unwrap(detail)
		}
		cause, remedy := backend.Explain(host.This, err)
		return core.BackendInfo{Reason: fmt.Sprintf("%s (%v)", cause, detail), Remedy: remedy}, 0, err
	}
	return rt.Backend(), len(rt.Cores()), rt.Shutdown(context.Background())
}
