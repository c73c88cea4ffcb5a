package confine

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

const (
	envPending = "CONFINE_PENDING" // the profile that a child of Rerun has yet to enter
	envProfile = "CONFINE_PROFILE" // the profile that it was started for
	envTest    = "CONFINE_TEST"    // the test that it was started for
)

// A child of Rerun starts over under its profile before any test or TestMain runs.
func init() {
	profile, ok := os.LookupEnv(envPending)
	if !ok {
		return
	}
	os.Unsetenv(envPending)
	self, err := os.Executable()
	if err == nil {
		err = Exec(profile, self, os.Args[1:]...)
	}
	fmt.Fprintln(os.Stderr, "confine:", err)
	os.Exit(2)
}

// Rerun runs the calling test or subtest again in a child process under profile, and reports whether
// the caller is that child. In the parent it waits, fails or skips t if the child did, and returns false:
//
//	if !confine.Rerun(t, "docker") {
//		return
//	}
//	// io_uring is refused from here on.
//
// Code before the call runs in both processes. The subtests of a confined test cannot call Rerun.
func Rerun(t *testing.T, profile string) bool {
	t.Helper()
	if name, ok := os.LookupEnv(envTest); ok {
		if name != t.Name() {
			t.Fatalf("confine: Rerun does not nest, and this process already reruns %s", name)
		}
		return os.Getenv(envProfile) == profile
	}

	self, err := os.Executable()
	if err != nil {
		t.Fatalf("confine: %v", err)
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command(self, "-test.v", "-test.run="+pattern, fmt.Sprint("-test.short=", testing.Short()))
	if deadline, ok := t.Deadline(); ok {
		// The child times out first, so that the stacks shown are its own.
		cmd.Args = append(cmd.Args, fmt.Sprint("-test.timeout=", time.Until(deadline)*9/10))
	}
	cmd.Env = append(os.Environ(), envPending+"="+profile, envProfile+"="+profile, envTest+"="+t.Name())
	// By default the race detector holds every exit up for a second.
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	raw, err := cmd.CombinedOutput()
	// The margin keeps the child's result lines from being taken for this process's.
	output := "| " + strings.ReplaceAll(strings.TrimSpace(string(raw)), "\n", "\n| ")

	switch {
	case err != nil:
		t.Fatalf("under %s: %v\n%s", profile, err, output)
	case strings.Contains(output, "--- SKIP: "+t.Name()+" ("):
		t.Skipf("skipped under %s\n%s", profile, output)
	case !strings.Contains(output, "--- PASS: "+t.Name()+" ("):
		t.Fatalf("under %s: the child did not run this test; is its name the same in every run?\n%s", profile, output)
	}
	return false
}
