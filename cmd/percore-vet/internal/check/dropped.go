package check

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ssa"
)

// Dropped reports futures that nothing can poll.
var Dropped = &analysis.Analyzer{
	Name:     "dropped",
	Doc:      "report futures that are made and never awaited",
	Requires: []*analysis.Analyzer{summaries},
	Run:      runDropped,
}

func runDropped(pass *analysis.Pass) (any, error) {
	p := programOf(pass)
	for _, fn := range p.funcs {
		for instr := range instructions(fn) {
			switch instr := instr.(type) {
			case ssa.CallInstruction:
				if fn.Synthetic != "package initializer" || !p.isAssertion(instr.Pos()) {
					p.checkCall(pass, instr)
				}
			case *ssa.Alloc:
				if instr.Comment == "complit" && isFuture(instr.Type()) && !p.isAssertion(instr.Pos()) && len(p.usesOf(instr).consumers) == 0 {
					p.report(pass, instr.Pos(), "this future is never awaited, so it does nothing: %s", awaitIt)
				}
			}
		}
	}
	return nil, nil
}

const awaitIt = "call Await(t) on it, or start it with core.Spawn"

func (p *program) isAssertion(pos token.Pos) bool {
	return slices.ContainsFunc(p.assertions, func(spec *ast.ValueSpec) bool { return spec.Pos() <= pos && pos < spec.End() })
}

func (p *program) checkCall(pass *analysis.Pass, call ssa.CallInstruction) {
	if builtinOf(call.Common()) != "" {
		return
	}
	results := call.Common().Signature().Results()
	for i := range results.Len() {
		if !isFuture(results.At(i).Type()) {
			continue
		}
		callee := staticTarget(call.Common())
		if from := origins(call.Common().Value, p.copied); !call.Common().IsInvoke() && len(from) == 1 {
			callee = targetOf(from[0], call.Common().Args)
		}
		if p.resultOf(callee, 0) != lazy {
			return
		}
		name := "this call"
		if callee.obj != nil {
			name = nameOf(callee.obj)
		}
		problem, remedy := "is never awaited", awaitIt
		switch call := call.(type) {
		case *ssa.Defer:
			remedy = "defer its Await(t), under core.Shield if it must outlast an abort"
		case *ssa.Go:
			remedy = "start it with core.Spawn in place of go"
		case *ssa.Call:
			uses := p.usesOf(resultAt(call, i))
			if uses.overwrittenInLoop(call) {
				problem = "is overwritten by the next turn of the loop before it is awaited"
			} else if len(uses.consumers) > 0 {
				continue
			}
		}
		if key := typeKey(results.At(i).Type()); key == "percore/future.Outcome" {
			remedy = "give it to future.Select or future.Join, and await that"
		}
		p.report(pass, call.Pos(), "the future from %s %s, so it does nothing: %s", name, problem, remedy)
		return
	}
}

// resultAt returns result i of call, or nil if the program ignores it.
func resultAt(call *ssa.Call, i int) ssa.Value {
	if _, several := call.Type().(*types.Tuple); !several {
		return call
	}
	for _, user := range *call.Referrers() {
		if extract, ok := user.(*ssa.Extract); ok && extract.Index == i {
			return extract
		}
	}
	return nil
}

// A resultKind says what sort of future a function returns.
type resultKind uint8

const (
	lazy     resultKind = iota // a new one, which does nothing until it is polled
	harmless                   // one that may be dropped: it has acted already, or is kept elsewhere
	itself                     // its receiver, as a builder's method does
)

func (p *program) resultOf(t target, depth int) resultKind {
	if keyOf(t.obj) == "percore/fs.File.Close" {
		return harmless
	}
	if fact := p.imported[t.obj]; fact != nil {
		return fact.Result
	}
	if t.fn == nil || depth > 4 || t.fn.Signature.Results().Len() != 1 || !isFuture(t.fn.Signature.Results().At(0).Type()) {
		return lazy
	}
	var kinds []resultKind
	for _, result := range returned(t.fn, 0) {
		for _, origin := range origins(result, p.copied) {
			kinds = append(kinds, p.kindOf(origin, t.fn, depth))
		}
	}
	if len(slices.Compact(kinds)) != 1 {
		return lazy
	}
	return kinds[0]
}

// kindOf classifies one of the values that fn returns.
func (p *program) kindOf(v ssa.Value, fn *ssa.Function, depth int) resultKind {
	if users := v.Referrers(); users != nil && slices.ContainsFunc(*users, isPoll) {
		return harmless
	}
	switch v := v.(type) {
	case *ssa.Parameter:
		if len(fn.Params) > 0 && v == fn.Params[0] {
			return itself
		}
	case *ssa.Call:
		if p.resultOf(staticTarget(v.Common()), depth+1) == harmless {
			return harmless
		}
	case *ssa.UnOp, *ssa.Field, *ssa.Lookup: // a getter
		if field, _ := fieldOf(v); field != nil && len(fn.Params) == 1 {
			return harmless
		}
	}
	return lazy
}

func isPoll(instr ssa.Instruction) bool {
	call, ok := instr.(*ssa.Call)
	if !ok {
		return false
	}
	callee := staticTarget(call.Common()).obj
	return callee != nil && (callee.Name() == "Poll" || callee.Name() == "Await")
}

// uses is what becomes of a future.
type uses struct {
	*program
	seen      map[ssa.Value]bool
	consumers []ssa.Instruction // those that may poll it, or pass it out of sight
	kept      bool              // it is compared, or put in a variable or collection
}

func (p *program) usesOf(v ssa.Value) *uses {
	u := &uses{program: p, seen: map[ssa.Value]bool{}}
	u.follow(v)
	return u
}

// overwrittenInLoop reports whether only the last future that a loop makes is used.
func (u *uses) overwrittenInLoop(call *ssa.Call) bool {
	made := call.Block()
	return len(u.consumers) > 0 && !u.kept && reaches(made, made, nil) &&
		!slices.ContainsFunc(u.consumers, func(user ssa.Instruction) bool {
			return user.Block() == made || reaches(user.Block(), made, nil) || !u.afterLoop(user, made)
		})
}

// afterLoop reports whether user is reached from made by way of a variable that the loop carries.
func (u *uses) afterLoop(user ssa.Instruction, made *ssa.BasicBlock) bool {
	for v := range u.seen {
		if phi, ok := v.(*ssa.Phi); ok && reaches(phi.Block(), made, nil) {
			return !made.Dominates(user.Block()) || phi.Block().Dominates(user.Block())
		}
	}
	return false
}

var printers = keys(`fmt|log|log/slog|testing`)

// follow visits the users of v, which is the future or holds it.
func (u *uses) follow(v ssa.Value) {
	if v == nil || u.seen[v] {
		return
	}
	u.seen[v] = true
	for _, user := range *v.Referrers() {
		switch user := user.(type) {
		case *ssa.BinOp:
			u.kept = true
		case *ssa.Panic, *ssa.If:
		case *ssa.Phi, *ssa.MakeInterface, *ssa.ChangeInterface, *ssa.ChangeType, *ssa.TypeAssert,
			*ssa.Slice, *ssa.IndexAddr, *ssa.Index, *ssa.Lookup, *ssa.Range, *ssa.Next, *ssa.UnOp:
			u.follow(user.(ssa.Value))
		case *ssa.Extract, *ssa.Field, *ssa.FieldAddr:
			part := user.(ssa.Value)
			if _, basic := deref(part.Type()).Underlying().(*types.Basic); !basic && typeKey(v.Type()) != "percore/future.Outcome" {
				u.follow(part)
			}
		case *ssa.MakeClosure:
			fn := user.Fn.(*ssa.Function)
			if fn.Parent() == nil { // a method value
				u.follow(user)
			} else {
				u.follow(fn.FreeVars[slices.Index(user.Bindings, v)])
			}
		case *ssa.Store:
			if user.Val == v && !overwritten(user) {
				u.keep(user, u.container(user.Addr))
			}
		case *ssa.MapUpdate:
			if user.Map != v {
				u.keep(user, user.Map)
			}
		case ssa.CallInstruction:
			u.followCall(user, v)
		default:
			u.consumers = append(u.consumers, user)
		}
	}
}

// keep follows a future into a place, if all who can look there are in sight.
func (u *uses) keep(store ssa.Instruction, place ssa.Value) {
	u.kept = true
	switch place.(type) {
	case *ssa.Alloc, *ssa.MakeSlice, *ssa.MakeMap:
		u.follow(place)
	default:
		u.consumers = append(u.consumers, store)
	}
}

// overwritten reports whether a variable is set again before anything can read it.
func overwritten(store *ssa.Store) bool {
	variable, ok := store.Addr.(*ssa.Alloc)
	if !ok {
		return false
	}
	rest := store.Block().Instrs
	users := *variable.Referrers()
	for _, instr := range rest[slices.Index(rest, ssa.Instruction(store))+1:] {
		if !slices.Contains(users, instr) {
			continue
		}
		next, ok := instr.(*ssa.Store)
		return ok && next.Addr == variable && !slices.ContainsFunc(users, func(user ssa.Instruction) bool {
			_, stores := user.(*ssa.Store)
			return !stores && !precedes(next, user) && user.Block() != variable.Parent().Recover
		})
	}
	return false
}

func (u *uses) followCall(call ssa.CallInstruction, v ssa.Value) {
	callee := staticTarget(call.Common())
	builtin := builtinOf(call.Common())
	switch {
	case builtin == "len" || builtin == "cap" || builtin == "print" || builtin == "println":
	case builtin == "append" || callee.arg(0) == v && u.resultOf(callee, 0) == itself:
		if result := call.Value(); result != nil {
			u.follow(result)
		}
	case printers.MatchString(pathOf(callee.obj)) && !isFunc(v.Type()):
	case callee.arg(0) == v && callee.obj != nil && callee.obj.Name() == "Cancel" && isFuture(v.Type()):
	default:
		u.consumers = append(u.consumers, call)
	}
}
