package result

import (
	"bytes"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	hdr "github.com/HdrHistogram/hdrhistogram-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// golden pins format version 1. It sets every field, with made-up values, and
// must never be regenerated: files like it are in users' hands.
func golden(t *testing.T) string {
	data, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	return string(data)
}

func TestVersion1IsReadAndWrittenUnchanged(t *testing.T) {
	clean := golden(t)
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n")} {
		f, err := Read(strings.NewReader(text))
		require.NoError(t, err)
		var out bytes.Buffer
		require.NoError(t, f.Write(&out))
		assert.JSONEq(t, clean, out.String())

		row := summarize(t, f).Tables[0].Rows[0]
		assert.Equal(t, 200.0, row.Throughput.Median)
		assert.Equal(t, 4e6, row.CPUPerRequest.Median)
		assert.Equal(t, 0.25, row.EntriesPerRequest.Median)
		assert.Equal(t, float64(8<<20), row.ResidentBytes.Median)
		assert.InEpsilon(t, 50*time.Microsecond, row.Latency.P50, 0.001)
		assert.InEpsilon(t, 100*time.Microsecond, row.Latency.Max, 0.001)
	}
}

func TestBadFilesAreRefusedWithTheCause(t *testing.T) {
	good := golden(t)
	edit := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for cause, text := range map[string]string{
		"format version 3":          `{"format_version": 3, "scenarios": "changed"}`,
		"format_version is missing": `{"name": "something else"}`,
		"unexpected end":            good[:len(good)/2],
		"line 1:":                   "",
		"line 3:":                   edit(`"started":`, `"started"`),
		"after top-level value":     good + good,
		`unknown field "reqests"`:   edit(`"requests"`, `"reqests"`),
		"connections of type int":   edit(`"connections": 64`, `"connections": "64"`),
		`unknown workload "ftp"`:    edit(`"echo"`, `"ftp"`),
		`unknown backend "kqueue"`:  edit(`"io_uring-full"`, `"kqueue"`),
		"at least 1":                edit(`"cores": 1`, `"cores": 0`),
		"count is negative":         edit(`"kernel_entries": 25`, `"kernel_entries": -25`),
		"round 1: duration_ns":      edit(`"duration_ns": 500000000`, `"duration_ns": 0`),
		"latency histogram":         edit(`"HISTF`, `"HIST`),
		`"who" is not listed`:       edit(`"contender": "ring"`, `"contender": "who"`),
		"listed twice":              edit(`"name": "other"`, `"name": "ring"`),
		"two runs":                  edit(`"contender": "other"`, `"contender": "ring"`),
	} {
		_, err := Read(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func TestInvalidResultsAreSavedButNotSummarized(t *testing.T) {
	foreign, err := hdr.New(1, 1000, 2).Encode(hdr.V2CompressedEncodingCookieBase)
	require.NoError(t, err)
	for cause, f := range map[string]*File{
		"has no rounds":      file(scenario(0, Run{Contender: "ring"})),
		"has no runs":        file(scenario(0)),
		"repeats the load":   file(scenario(0, run("ring", 1)), scenario(0, run("poll", 1))),
		"load_cpus is empty": {},
		"range is not":       file(scenario(0, Run{"ring", []Round{{Duration: 1, Latency: Histogram(foreign)}}})),
	} {
		assert.NoError(t, f.Write(new(bytes.Buffer)))
		_, err := Summarize(f)
		assert.ErrorContains(t, err, cause)
	}
}

func TestThisMachineKnowsItsKernelAndSize(t *testing.T) {
	m := ThisMachine()
	assert.Regexp(t, `^\d+\.\d+`, m.Kernel)
	assert.Equal(t, runtime.GOARCH, m.Arch)
	assert.Positive(t, m.CPUs)
	assert.Greater(t, m.MemoryBytes, int64(16<<20))
}
