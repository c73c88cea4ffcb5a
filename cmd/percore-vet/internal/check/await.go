package check

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/ssa"
)

// Await reports awaits that panic or deadlock.
var Await = &analysis.Analyzer{
	Name:     "await",
	Doc:      "report awaits with another function's task, and awaits under a sync.Mutex",
	Requires: []*analysis.Analyzer{summaries},
	Run:      runAwait,
}

func runAwait(pass *analysis.Pass) (any, error) {
	p := programOf(pass)
	reported := map[token.Pos]bool{}
	report := func(pos token.Pos, format string, args ...any) {
		if !reported[pos] {
			reported[pos] = true
			p.report(pass, pos, format, args...)
		}
	}
	for _, fn := range p.funcs {
		place, remedy := p.placeOf(fn)
		for _, e := range p.effects[fn] {
			switch {
			case e.kind == strays && e.Remedy == ownStream:
				report(e.pos, "%s uses a stream from Std on another goroutine, where it fails: %s", e.Chain[0], ownStream)
			case e.kind == strays:
				report(e.pos, "%s awaits with this task on another goroutine, which panics: %s", e.Chain[0], startTask)
			case e.kind != needs && e.kind != awaits:
			case place == "" || e.param == nil || e.param.Parent() == fn || !isAwaiter(e.param.Type()):
			case e.Remedy == ownStream:
				report(e.pos, "%s uses a stream made with the outer %s %s, where it fails: %s", e.Chain[0], e.param.Name(), place, ownStream)
			default:
				report(e.pos, "%s uses the outer %s %s, which panics: %s", e.Chain[0], e.param.Name(), place, remedy)
			}
		}
		for instr := range instructions(fn) {
			lock, ok := instr.(*ssa.Call)
			if !ok || !isLock(staticTarget(lock.Common()).obj) || p.marks.cover(lock.Pos()) {
				continue
			}
			for _, e := range p.awaitsUnder(lock) {
				report(e.pos, "%s awaits while the %s locked on line %d is held, so the next task to want it deadlocks the core: unlock first, or use a coop.Mutex",
					e.Chain[0], typeKey(lock.Call.Args[0].Type()), p.fset.Position(lock.Pos()).Line)
			}
		}
	}
	return nil, nil
}

const startTask = "start a task with Go and use its own t, or wait with future.BlockOn"

// placeOf says where fn runs, if that is not on the stack of the function around it.
func (p *program) placeOf(fn *ssa.Function) (place, remedy string) {
	switch {
	case p.elsewhere[fn] || takes(fn, "net/http.ResponseWriter") && !p.borrowed[fn]:
		return "on another goroutine", startTask
	case p.borrowed[fn]:
		return "", ""
	case takesAwaiter(fn):
		return "inside an inner task", "use the inner function's own, and name it so that it shadows the outer"
	case p.tasks[fn] || p.polled[fn]:
		return "inside a poll", "write the steps in core.Async, and use its t"
	}
	return "", ""
}

var (
	lockCalls   = keys(`sync\.(RW)?Mutex\.R?Lock`)
	unlockCalls = keys(`sync\.((RW)?Mutex|Locker)\.R?Unlock`)
)

func isLock(obj types.Object) bool { return pathOf(obj) == "sync" && lockCalls.MatchString(keyOf(obj)) }
func isUnlock(obj types.Object) bool {
	return pathOf(obj) == "sync" && unlockCalls.MatchString(keyOf(obj))
}

// tookLock reports whether the function of s has locked mutex before s.
func (s site) tookLock(mutex ssa.Value) bool {
	for instr := range instructions(s.instr.Parent()) {
		call, ok := instr.(*ssa.Call)
		if ok && mutex != nil && isLock(staticTarget(call.Common()).obj) && precedes(call, s.instr) && s.same(call.Call.Args[0], mutex) {
			return true
		}
	}
	return false
}

// awaitsUnder returns the first await on each path from lock that has no unlock.
func (p *program) awaitsUnder(lock *ssa.Call) []effect {
	var found []effect
	effects := p.effects[lock.Parent()]
	seen := map[*ssa.BasicBlock]bool{}
	var walk func(block *ssa.BasicBlock, from int)
	walk = func(block *ssa.BasicBlock, from int) {
		for _, instr := range block.Instrs[from:] {
			call, ok := instr.(*ssa.Call)
			if !ok {
				continue
			}
			if callee := staticTarget(call.Common()); isUnlock(callee.obj) && p.mayAlias(callee.arg(0), lock.Call.Args[0]) {
				return
			}
			has := func(k kind) int {
				return slices.IndexFunc(effects, func(e effect) bool { return e.at == instr && e.kind == k })
			}
			if has(unlocks) >= 0 {
				return
			}
			if i := has(awaits); i >= 0 {
				found = append(found, effects[i])
				return
			}
		}
		for _, next := range block.Succs {
			// Past a join, the lock may have been taken under a condition.
			if !seen[next] && next != lock.Block() && lock.Block().Dominates(next) {
				seen[next] = true
				walk(next, 0)
			}
		}
	}
	walk(lock.Block(), slices.Index(lock.Block().Instrs, ssa.Instruction(lock))+1)
	return found
}

// mayAlias reports whether two mutexes cannot be told apart.
func (p *program) mayAlias(a, b ssa.Value) bool {
	fieldA, _ := fieldOf(a)
	fieldB, _ := fieldOf(b)
	if fieldA != nil && fieldB != nil {
		return fieldA == fieldB
	}
	return true
}
