package doctest

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// behindTheSeam are the packages that reach the outside only through a world.World.
var behindTheSeam = strings.Fields(`./future ./core ./coop ./net/... ./fs/... ./web/... ./proxy/...
	./internal/poll/... ./internal/reactor/... ./internal/list`)

// outsideTheSeam gives the reason for each exception. A pattern matches a file, or
// a file and a function.
var outsideTheSeam = map[string]string{
	"core/thread.go":               "a stepped core has no thread",
	"internal/reactor/doorbell.go": "a stepped core never sleeps",
	"core/stall.go":                "the watchdog watches real threads",
	"core/blocks.go":               "the watchdog watches real threads",
	"coop/bridge.go bridge":        "it waits for the program's own goroutines and signals",
	"net/bridge/*.go":              "sockets for goroutines",
	"net/goconn.go":                "sockets for goroutines",
	"web/dispatch.go":              "handlers on goroutines",
	"web/standard*.go":             "handlers on goroutines",
	"net/estate.go":                "hand-over between real processes",
	"net/parcel.go":                "hand-over between real processes",
	"proxy/handover*.go":           "hand-over between real processes",
	"proxy/admin.go":               "the admin server",
	"proxy/metrics.go":             "the admin server",
	"proxy/log.go":                 "log output",
	"proxy/accesslog.go":           "log output",
	"proxy/config*.go":             "config and certificate files",
	"proxy/keyring.go":             "config and certificate files",
	"proxy/internal/strictyaml/*":  "config and certificate files",
}

// The functions of these packages that match reach the outside.
var outsideCalls = map[string]*regexp.Regexp{
	"golang.org/x/sys/unix": regexp.MustCompile(``),
	"syscall":               regexp.MustCompile(``),
	"os":                    regexp.MustCompile(``),
	"math/rand":             regexp.MustCompile(``),
	"math/rand/v2":          regexp.MustCompile(``),
	"crypto/rand":           regexp.MustCompile(``),
	"hash/maphash":          regexp.MustCompile(`^MakeSeed$`),
	"time":                  regexp.MustCompile(`^(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$`),
	"context":               regexp.MustCompile(`^(WithTimeout|WithDeadline|AfterFunc)`),
	"sync":                  regexp.MustCompile(`^WaitGroup\.`),
	"net":                   regexp.MustCompile(`^(Dial|Listen|Lookup|Resolve|File|Interfaces?$|InterfaceBy|InterfaceAddrs)`),
}

// pureCalls only compute, or read the environment.
var pureCalls = regexp.MustCompile(`^(Cmsg\w+|ByteSliceToString|NewSyscallError|Getenv|Getpagesize|Is[A-Z]\w+)$`)

// anyOrder marks a loop over a map whose effect does not depend on the order.
const anyOrder = "in any order"

// breaches lists what file does that only a World may. Its name is from the root.
func breaches(files *token.FileSet, info *types.Info, name string, file *ast.File) (found []string) {
	excused := map[int]bool{}
	for _, group := range file.Comments {
		excused[files.Position(group.End()).Line] = strings.Contains(group.Text(), anyOrder)
	}
	for _, decl := range file.Decls {
		if isOutside(name, decl) {
			continue
		}
		ast.Inspect(decl, func(n ast.Node) bool {
			if n == nil {
				return true
			}
			line, what := files.Position(n.Pos()).Line, ""
			switch n := n.(type) {
			case *ast.GoStmt:
				what = "starts a goroutine"
			case *ast.Ident:
				what = outsideCall(info.Uses[n])
			case *ast.RangeStmt:
				if isMapOrder(info, n.X) && !excused[line] {
					what = "follows the order of a map: sort it, or comment that it works " + anyOrder
				}
			}
			if what != "" {
				found = append(found, fmt.Sprintf("%s:%d %s", name, line, what))
			}
			return true
		})
	}
	return found
}

func isOutside(file string, decl ast.Decl) bool {
	for pattern := range outsideTheSeam {
		files, function, _ := strings.Cut(pattern, " ")
		f, isFunc := decl.(*ast.FuncDecl)
		if match, _ := path.Match(files, file); match && (function == "" || isFunc && f.Name.Name == function) {
			return true
		}
	}
	return false
}

func outsideCall(object types.Object) string {
	f, ok := object.(*types.Func)
	if !ok || f.Pkg() == nil {
		return ""
	}
	name := f.Name()
	if receiver := f.Signature().Recv(); receiver != nil {
		owner := strings.TrimPrefix(types.TypeString(receiver.Type(), types.RelativeTo(f.Pkg())), "*")
		if !slices.Contains([]string{"Resolver", "Dialer", "ListenConfig", "WaitGroup"}, owner) {
			return ""
		}
		name = owner + "." + name
	}
	if calls := outsideCalls[f.Pkg().Path()]; calls == nil || !calls.MatchString(name) || pureCalls.MatchString(name) {
		return ""
	}
	return "calls " + f.Pkg().Name() + "." + name
}

func isMapOrder(info *types.Info, over ast.Expr) bool {
	if call, ok := over.(*ast.CallExpr); ok && strings.HasPrefix(types.ExprString(call.Fun), "maps.") {
		return true
	}
	_, isMap := info.TypeOf(over).Underlying().(*types.Map)
	return isMap
}

// findBreaches checks one package, given the text of its files by their names.
func (c compiler) findBreaches(t *testing.T, sources map[string]string) (found []string) {
	var files []*ast.File
	for name, source := range sources {
		file, err := parser.ParseFile(c.files, name, source, parser.ParseComments)
		require.NoError(t, err)
		files = append(files, file)
	}
	info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}, Uses: map[*ast.Ident]types.Object{}}
	_, err := (&types.Config{Importer: c}).Check("p", c.files, files, info)
	require.NoError(t, err)
	for _, file := range files {
		found = append(found, breaches(c.files, info, c.files.File(file.Pos()).Name(), file)...)
	}
	slices.Sort(found)
	return found
}

func TestOnlyTheWorldReachesOutside(t *testing.T) {
	needSource(t)
	c, checked := newCompiler(t, behindTheSeam...), 0
	for _, p := range goList(t, behindTheSeam...) {
		sources := map[string]string{}
		for _, file := range p.GoFiles {
			name := filepath.Join(strings.TrimPrefix(p.ImportPath, module), file)
			sources[name] = read(t, name)
		}
		checked += len(sources)
		for _, breach := range c.findBreaches(t, sources) {
			t.Errorf("%s; see \"The seam\" in docs/architecture.md", breach)
		}
	}
	assert.Greater(t, checked, 100)
}

func TestEachKindOfBreachIsFound(t *testing.T) {
	needSource(t)
	c := newCompiler(t)
	for code, want := range map[string]string{
		"sys.Close(1)":                         "calls unix.Close",
		"_ = time.Now":                         "calls time.Now",
		`os.Remove("")`:                        "calls os.Remove",
		"go f()":                               "starts a goroutine",
		"for range m {}":                       "order of a map",
		`r.LookupHost(nil, "")`:                "calls net.Resolver.LookupHost",
		"sys.CmsgSpace(1)":                     "",
		"time.Time{}.After(now)":               "",
		"for range m { // " + anyOrder + "\n}": "",
	} {
		found := c.findBreaches(t, map[string]string{"core/new.go": `package p
			import ("net"; "os"; "time"; sys "golang.org/x/sys/unix")
			var (m map[os.FileMode]sys.Errno; r net.Resolver; now time.Time)
			func f() {` + code + "}"})
		if want == "" {
			assert.Empty(t, found, code)
		} else if assert.Len(t, found, 1, code) {
			assert.Contains(t, found[0], want)
		}
	}
}
