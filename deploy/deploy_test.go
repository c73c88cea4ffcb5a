package deploy_test

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/percore/percore/proxy"
)

var (
	//go:embed seccomp.json
	profileJSON []byte
	//go:embed kubernetes.yaml
	manifestYAML []byte
)

type condition struct {
	Index, Value, ValueTwo uint64
	Op                     string
}

// allowed returns the conditions of each call that the profile allows. It fails
// the test unless the profile refuses all the others.
func allowed(t *testing.T) map[string][]condition {
	var profile struct {
		DefaultAction   string
		DefaultErrnoRet unix.Errno
		Syscalls        []struct {
			Comment, Action string
			Names           []string
			Args            []condition
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(profileJSON))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&profile))
	require.Equal(t, "SCMP_ACT_ERRNO", profile.DefaultAction)
	require.Equal(t, unix.ENOSYS, profile.DefaultErrnoRet, "the one error on which callers fall back to an older call")

	calls := map[string][]condition{}
	for _, rule := range profile.Syscalls {
		require.Equal(t, "SCMP_ACT_ALLOW", rule.Action)
		for _, name := range rule.Names {
			earlier, repeated := calls[name]
			require.False(t, repeated && (earlier == nil || rule.Args == nil), "%s has a rule that makes another pointless", name)
			calls[name] = append(earlier, rule.Args...)
		}
	}
	return calls
}

func TestTheProfileAllowsIOUring(t *testing.T) {
	calls := allowed(t)
	for _, name := range []string{"io_uring_setup", "io_uring_enter", "io_uring_register"} {
		assert.Contains(t, calls, name)
		assert.Empty(t, calls[name])
	}
}

func TestTheProfileRefusesWaysOutOfAContainer(t *testing.T) {
	calls := allowed(t)
	for _, name := range strings.Fields(`add_key bpf chroot clone3 finit_module fsopen init_module kexec_load keyctl
		mount move_mount open_by_handle_at perf_event_open pivot_root process_vm_writev ptrace reboot setns
		unshare userfaultfd`) {
		assert.NotContains(t, calls, name)
	}
	const namespaces = unix.CLONE_NEWCGROUP | unix.CLONE_NEWIPC | unix.CLONE_NEWNET | unix.CLONE_NEWNS |
		unix.CLONE_NEWPID | unix.CLONE_NEWUSER | unix.CLONE_NEWUTS
	assert.Equal(t, []condition{{Op: "SCMP_CMP_MASKED_EQ", Value: namespaces}}, calls["clone"])
	var families []condition
	for _, family := range []uint64{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK} {
		families = append(families, condition{Op: "SCMP_CMP_EQ", Value: family})
	}
	assert.Equal(t, families, calls["socket"])
}

func TestTheManifestGivesItsProxyTimeToDrain(t *testing.T) {
	// Each document fills in the fields that it has.
	var manifest struct {
		Data map[string]string
		Spec struct {
			Template struct {
				Spec struct {
					GraceSeconds int `yaml:"terminationGracePeriodSeconds"`
				}
			}
		}
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(manifestYAML)); ; {
		err := decoder.Decode(&manifest)
		if err == io.EOF {
			break
		}
		require.NoError(t, err)
	}
	file := filepath.Join(t.TempDir(), "percore.yaml")
	require.NoError(t, os.WriteFile(file, []byte(manifest.Data["percore.yaml"]), 0o600))
	config, err := proxy.LoadConfig(file)
	require.NoError(t, err)
	assert.Positive(t, config.ShutdownDelay)
	assert.Greater(t, time.Duration(manifest.Spec.Template.Spec.GraceSeconds)*time.Second, config.ShutdownDelay+config.DrainTimeout)
}

func TestTheConfigForComposeRoutesHTTP(t *testing.T) {
	if testing.Short() {
		t.Skip("reads the repository, and does not run under -short")
	}
	config, err := proxy.LoadConfig("compose/percore.yaml")
	require.NoError(t, err)
	assert.True(t, config.Listeners[0].HTTP)
	assert.NotEmpty(t, config.Listeners[0].Routes)
}
