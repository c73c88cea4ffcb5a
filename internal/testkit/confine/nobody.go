package confine

import (
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
)

const nobody = 65534 // both the user and the group

// runAsNobody runs a copy of the program in a home of its own, and returns its exit status as a shell would.
// It is a copy because go test builds in a directory that only root may enter, and tests re-run themselves by path.
func runAsNobody(path string, args []string) (status int, err error) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	defer signal.Stop(signals)

	// Root's TMPDIR may be private too.
	home, err := os.MkdirTemp("/tmp", "confine")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(home)
	program := filepath.Join(home, filepath.Base(path))
	image, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(program, image, 0o700); err != nil {
		return 0, err
	}
	for _, name := range []string{program, home} {
		if err := os.Chown(name, nobody, nobody); err != nil {
			return 0, err
		}
	}

	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(),
		"USER=nobody", "LOGNAME=nobody", "HOME="+home, "TMPDIR="+home, "GOCACHE="+filepath.Join(home, ".cache/go-build"),
		// When empty, these default to places under HOME or TMPDIR.
		"GOTMPDIR=", "XDG_CACHE_HOME=", "XDG_CONFIG_HOME=")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Credential: &syscall.Credential{Uid: nobody, Gid: nobody},
		Pdeathsig:  syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig) // fails only if the program has ended
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	}
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		return 128 + int(wait.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
