// Package check holds the analyzers of percore-vet.
//
// All three read one program: the SSA form of a package, and for each function
// its effects, such as "blocks" or "awaits with its second parameter". Effects
// pass from callee to caller, and between packages as facts. Those of the
// standard library come from a table.
package check

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"reflect"
	"strings"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ssa"
)

// summaries builds the program. It is the only analyzer that runs on dependencies.
var summaries = &analysis.Analyzer{
	Name:       "summaries",
	Doc:        "work out what each function does to the core that calls it",
	Run:        summarize,
	FactTypes:  []analysis.Fact{new(summary)},
	ResultType: reflect.TypeFor[*program](),
}

// A program is what is known of one package. It does not change once it is built,
// so the analyzers can share it.
type program struct {
	fset  *token.FileSet
	pkg   *types.Package
	marks marks
	funcs []*ssa.Function // with the literals

	inline     map[ast.Node]bool                   // literals written in a call
	assertions []*ast.ValueSpec                    // var _ T = v
	sites      map[*ssa.Function][]ssa.Instruction // where each function is mentioned
	stores     map[cell][]ssa.Value                // what is put in each variable
	fields     map[ssa.Value][]ssa.Value           // what is put in each new struct or array
	bindings   map[*ssa.FreeVar]ssa.Value          // what each closure captured
	imported   map[types.Object]*summary           // the facts of other packages
	effects    map[*ssa.Function][]effect          // in the order found
	tasks      map[*ssa.Function]bool              // functions whose parameters put them on a task
	elsewhere  map[*ssa.Function]bool              // functions that a goroutine runs
	polled     map[*ssa.Function]bool              // callbacks that a future runs
	borrowed   map[*ssa.Function]bool              // functions called by another, on its stack
	listed     map[types.Object][]paramEffect      // what the tables say of each callee
	sends      map[*ssa.MakeChan][]*ssa.Send       // the sends on each channel
	replies    map[*ssa.MakeChan]bool              // channels that their maker receives from
}

func summarize(pass *analysis.Pass) (any, error) {
	p := &program{
		fset:      pass.Fset,
		pkg:       pass.Pkg,
		inline:    map[ast.Node]bool{},
		sites:     map[*ssa.Function][]ssa.Instruction{},
		stores:    map[cell][]ssa.Value{},
		fields:    map[ssa.Value][]ssa.Value{},
		bindings:  map[*ssa.FreeVar]ssa.Value{},
		imported:  map[types.Object]*summary{},
		effects:   map[*ssa.Function][]effect{},
		tasks:     map[*ssa.Function]bool{},
		elsewhere: map[*ssa.Function]bool{},
		polled:    map[*ssa.Function]bool{},
		borrowed:  map[*ssa.Function]bool{},
		listed:    map[types.Object][]paramEffect{},
		sends:     map[*ssa.MakeChan][]*ssa.Send{},
		replies:   map[*ssa.MakeChan]bool{},
	}
	if isStandard(pass) || isTrusted(pass.Pkg.Path()) {
		return p, nil
	}
	for _, fact := range pass.AllObjectFacts() {
		p.imported[fact.Object] = fact.Fact.(*summary)
	}
	p.marks = findMarks(pass.Fset, pass.Files)
	p.build(pass)
	p.index()
	p.indexChannels()
	p.propagate()
	for _, fn := range p.funcs {
		if obj := fn.Object(); obj != nil && obj.Exported() {
			if s := p.summary(fn); !reflect.ValueOf(*s).IsZero() {
				pass.ExportObjectFact(obj, s)
			}
		}
	}
	return p, nil
}

func isStandard(pass *analysis.Pass) bool {
	first, _, _ := strings.Cut(pass.Pkg.Path(), "/")
	inModule := pass.Module != nil && pass.Module.Path != "" && pass.Module.Path != "std"
	return !inModule && !strings.Contains(first, ".") && !strings.HasPrefix(first, "command-line-arguments")
}

// build makes the SSA form. The buildssa analyzer would make that of the whole
// standard library too.
func (p *program) build(pass *analysis.Pass) {
	prog := ssa.NewProgram(pass.Fset, 0)
	for _, imported := range pass.Pkg.Imports() {
		prog.CreatePackage(imported, nil, nil, true)
	}
	pkg := prog.CreatePackage(pass.Pkg, pass.Files, pass.TypesInfo, false)
	pkg.Build()

	p.add(pkg.Func("init"))
	for _, file := range pass.Files {
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.FuncDecl:
				p.add(prog.FuncValue(pass.TypesInfo.Defs[node.Name].(*types.Func)))
			case *ast.CallExpr:
				p.inline[ast.Unparen(node.Fun)] = true
				for _, arg := range node.Args {
					p.inline[ast.Unparen(arg)] = true
				}
			case *ast.RangeStmt:
				p.inline[node] = true
			case *ast.ValueSpec:
				if node.Type != nil && node.Names[0].Name == "_" {
					p.assertions = append(p.assertions, node)
				}
			}
		}
	}
}

func (p *program) add(fn *ssa.Function) {
	if fn == nil || len(fn.Blocks) == 0 {
		return
	}
	p.funcs = append(p.funcs, fn)
	p.tasks[fn] = takesAwaiter(fn) || takes(fn, "percore/future.Context")
	for _, literal := range fn.AnonFuncs {
		p.add(literal)
	}
}

// report gives a finding, unless its line is marked as meant.
func (p *program) report(pass *analysis.Pass, pos token.Pos, format string, args ...any) {
	if pos.IsValid() && !p.marks.cover(pos) {
		pass.Report(analysis.Diagnostic{Pos: pos, Message: fmt.Sprintf(format, args...)})
	}
}

func programOf(pass *analysis.Pass) *program { return pass.ResultOf[summaries].(*program) }
