package top

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func ExampleParseTarget() {
	target, _ := ParseTarget("127.0.0.1:9090")
	fmt.Println(target)
	// Output: http://127.0.0.1:9090/debug/percore
}

func TestTargetIsHostAndPortOrAURL(t *testing.T) {
	for addr, want := range map[string]string{
		":9090":                     "http://localhost:9090/debug/percore",
		"0.0.0.0:9090":              "http://localhost:9090/debug/percore",
		"[::1]:9090":                "http://[::1]:9090/debug/percore",
		"localhost:9090/tasks":      "http://localhost:9090/tasks",
		"https://a.example":         "https://a.example/debug/percore",
		"http://me:secret@a.test/x": "http://me:xxxxx@a.test/x",
	} {
		target, err := ParseTarget(addr)
		require.NoError(t, err)
		assert.Equal(t, want, target.String())
	}
	for _, addr := range []string{"", "9090", "localhost", "localhost:http", "ftp://a.test:1", "http://", "a b:1"} {
		_, err := ParseTarget(addr)
		assert.ErrorContains(t, err, "want host:port", addr)
	}
}

func printFrom(t *testing.T, handler http.HandlerFunc) (string, error) {
	server := httptest.NewServer(handler)
	defer server.Close()
	target, err := ParseTarget(server.URL)
	require.NoError(t, err)
	var out strings.Builder
	err = Print(t.Context(), &out, target)
	return out.String(), err
}

func TestPrintSaysWhatIsWrongWithAnAnswer(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{403, "go\x1b[2J away\n", `403 Forbidden: go\x1b[2J away`},
		{200, "<html>", "no percore snapshot"},
		{200, "{}", "lists no cores"},
		{200, `"` + strings.Repeat("x", maxAnswer), "over 16 MiB"},
	} {
		out, err := printFrom(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})
		assert.ErrorContains(t, err, c.want)
		assert.Empty(t, out)
	}
}

func TestPrintIsPlainTextAndCountsWhatItLeavesOut(t *testing.T) {
	out, err := printFrom(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(withText(sample(2, 130, 0), hostile))
	})
	require.NoError(t, err)
	assertInert(t, out)
	assert.Contains(t, out, `\x1b]0;`)
	assert.True(t, strings.HasSuffix(out, "… and 30 more\n"), out)
}
