package doctest

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	public = strings.Fields("coop core coretest epoll fs future handover metrics net net/bridge net/tlsconn proxy ring sim web")
	common = strings.Fields(`bufio bytes context crypto/tls encoding/binary encoding/json errors flag fmt io log
		log/slog net/http net/netip os os/exec os/signal runtime strconv strings sync sync/atomic syscall testing time
		golang.org/x/sys/unix github.com/prometheus/client_golang/prometheus
		github.com/prometheus/client_golang/prometheus/promhttp`)
)

// implied returns the paths that a fragment need not import.
func implied() []string {
	paths := slices.Clone(common)
	for _, p := range public {
		paths = append(paths, module+p)
	}
	return paths
}

// ambient holds the types of the variables that a fragment need not declare.
var ambient = map[string]string{
	"ctx":   "context.Context",
	"rt":    "*core.Runtime",
	"t":     "*core.Task",
	"conn":  "*net.Conn",
	"serve": "func(*core.Task) error",
}

// A compiler type-checks code against the packages as they are now.
type compiler struct {
	types.Importer
	files *token.FileSet
}

// newCompiler builds the implied packages, and also those given, in one step.
func newCompiler(t *testing.T, also ...string) compiler {
	exports := map[string]string{}
	build := func(paths ...string) {
		for _, p := range goList(t, append([]string{"-e", "-export", "-deps", "--"}, paths...)...) {
			exports[p.ImportPath] = p.Export
		}
	}
	build(append(implied(), also...)...)
	files := token.NewFileSet()
	return compiler{importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			build(path)
		}
		if exports[path] == "" {
			return nil, errors.New("it does not build")
		}
		return os.Open(exports[path])
	}), files}
}

var (
	goBlock       = regexp.MustCompile("(?ms)^[ \t>]*```go(?:lang)?\\b[^\n]*\n(.*?)^[ \t>]*```")
	packageClause = regexp.MustCompile(`(?m)^\s*package \w+$`)
)

// checkPage checks the Go blocks of a page, and counts them.
func (c compiler) checkPage(page, text string) (blocks int, err error) {
	for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
		line := 1 + strings.Count(text[:at[2]], "\n")
		err = errors.Join(err, c.checkBlock(fmt.Sprintf("\n//line %s:%d\n%s", page, line, text[at[2]:at[3]])))
		blocks++
	}
	return blocks, err
}

func (c compiler) checkBlock(code string) error {
	if packageClause.MatchString(code) {
		return c.check(code)
	}
	if _, err := parser.ParseFile(c.files, "", "package p"+code, 0); err == nil {
		return c.checkFragment(code)
	}
	if c.checkFragment("func _() {"+code+"}") == nil {
		return nil
	}
	return c.checkFragment("func _() error {" + code + "return nil }")
}

// checkFragment gives declarations a package, and what they use of the implied
// imports and the ambient variables.
func (c compiler) checkFragment(code string) error {
	file, err := parser.ParseFile(c.files, "", "package p\n"+code, 0)
	if err != nil {
		return err
	}
	missing := map[string]bool{}
	for _, name := range file.Unresolved { //nolint:staticcheck // exact enough to find package names
		missing[name.Name] = true
	}
	for _, spec := range file.Imports {
		delete(missing, path.Base(strings.Trim(spec.Path.Value, `"`)))
		if spec.Name != nil {
			delete(missing, spec.Name.Name)
		}
	}
	var imports, variables string
	for _, p := range implied() {
		if missing[path.Base(p)] {
			imports += fmt.Sprintf("import %q\n", p)
		}
	}
	for name, kind := range ambient {
		if missing[name] {
			variables += fmt.Sprintf("var %s %s\n", name, kind)
		}
	}
	return c.check("package p\n"+imports+code, fmt.Sprintf(
		"package p\nimport (\"context\"; %q; %q)\nvar _ func(context.Context, core.Task, net.Conn)\n%s",
		module+"core", module+"net", variables))
}

func (c compiler) check(sources ...string) error {
	var files []*ast.File
	for _, source := range sources {
		file, err := parser.ParseFile(c.files, "", source, 0)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	_, err := (&types.Config{Importer: c}).Check("p", c.files, files, nil)
	return err
}

func TestCodeInTheManualCompiles(t *testing.T) {
	needSource(t)
	c, total := newCompiler(t), 0
	for _, page := range pages(t) {
		blocks, err := c.checkPage(page, read(t, page))
		assert.NoError(t, err)
		total += blocks
	}
	require.NotZero(t, total)
}

func TestBrokenCodeIsReportedWithItsLine(t *testing.T) {
	needSource(t)
	c := newCompiler(t)
	for code, want := range map[string]string{
		"core.Nap()":                             "undefined: core.Nap",
		"conn.Read(1)":                           "cannot use 1",
		"n, err := conn.Read(nil).Await(t)":      "declared and not used",
		"func f() int { return t }":              "cannot use t",
		"if ) {}":                                "expected operand",
		"package main\nfunc main() { core.Run }": "undefined: core",
	} {
		_, err := c.checkPage("page.md", "Text.\n\n```go\n"+code+"\n```\n")
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, fmt.Sprintf("page.md:%d", 4+strings.Count(code, "\n")))
	}
}
