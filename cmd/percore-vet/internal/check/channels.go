package check

import (
	"go/token"
	"math"
	"slices"

	"golang.org/x/tools/go/ssa"
)

func (p *program) indexChannels() {
	for _, fn := range p.funcs {
		for instr := range instructions(fn) {
			switch instr := instr.(type) {
			case *ssa.Send:
				for _, made := range p.makers(instr.Chan) {
					p.sends[made] = append(p.sends[made], instr)
				}
			case *ssa.UnOp:
				if instr.Op == token.ARROW {
					p.noteReceiver(fn, instr.X)
				}
			case *ssa.Select:
				for _, state := range instr.States {
					if state.Send == nil {
						p.noteReceiver(fn, state.Chan)
					}
				}
			case *ssa.Call:
				if keyOf(staticTarget(instr.Common()).obj) == "percore/coop.RecvFrom" {
					p.noteReceiver(fn, instr.Call.Args[0])
				}
			}
		}
	}
}

func (p *program) noteReceiver(fn *ssa.Function, ch ssa.Value) {
	for _, made := range p.makers(ch) {
		if made.Parent() == fn {
			p.replies[made] = true
		}
	}
}

// makers returns the calls of make that ch may come from, if all can be seen.
func (p *program) makers(ch ssa.Value) []*ssa.MakeChan {
	var all []*ssa.MakeChan
	for _, origin := range origins(ch, p.passed) {
		made, ok := origin.(*ssa.MakeChan)
		if !ok {
			return nil
		}
		all = append(all, made)
	}
	return all
}

// hasRoom reports whether the channel's buffer visibly holds all that is sent
// up to and including send.
func (p *program) hasRoom(send *ssa.Send) bool {
	if p.lengthTested(send.Chan, send) {
		return true
	}
	makers := p.makers(send.Chan)
	return len(makers) > 0 && !slices.ContainsFunc(makers, func(made *ssa.MakeChan) bool { return !p.fits(send, made) })
}

func (p *program) fits(send *ssa.Send, made *ssa.MakeChan) bool {
	size, constant := constantOf(made.Size)
	if constant && size == 0 {
		return false
	}
	if field, _ := fieldOf(send.Chan); field != nil && p.replies[made] && !encloses(made.Parent(), send.Parent()) {
		return true // a request brings a channel of its own for the reply
	}
	var total float64
	for _, other := range p.sends[made] {
		if other == send || other.Parent() != send.Parent() || precedes(other, send) || reaches(other.Block(), send.Block(), made.Block()) {
			total += p.times(other, made, nil)
		}
	}
	if !constant {
		return !math.IsInf(total, 1) // sized for a counted loop
	}
	return total <= size
}

func constantOf(v ssa.Value) (float64, bool) {
	if c, ok := v.(*ssa.Const); ok && c.Value != nil {
		return c.Float64(), true
	}
	return 0, false
}

// uncounted stands for the turns of a loop whose bound is not a constant.
const uncounted = math.MaxInt32

// times returns how often instr can run for each channel that made makes.
func (p *program) times(instr ssa.Instruction, made *ssa.MakeChan, callers []*ssa.Function) float64 {
	fn := instr.Parent()
	turns := turnsOf(instr.Block(), made.Block())
	if fn == made.Parent() {
		return turns
	}
	// Channels are followed through few functions: more would take exponential time.
	if len(p.sites[fn]) == 0 || slices.Contains(callers, fn) || len(callers) > 4 {
		return math.Inf(1)
	}
	sites := p.sites[fn]
	if near := slices.DeleteFunc(slices.Clone(sites), func(s ssa.Instruction) bool { return !encloses(made.Parent(), s.Parent()) }); len(near) > 0 {
		sites = near // the other callers bring other channels
	}
	var runs float64
	for _, site := range sites {
		runs += p.times(site, made, append(callers, fn))
	}
	return turns * runs
}

// turnsOf returns how often the loops around block run it, without passing start.
func turnsOf(block, start *ssa.BasicBlock) float64 {
	if block == start || !reaches(block, block, start) {
		return 1
	}
	turns, counted := 1.0, false
	for _, other := range block.Parent().Blocks {
		branch, ok := other.Instrs[len(other.Instrs)-1].(*ssa.If)
		if !ok || !reaches(block, other, start) || !reaches(other, block, start) {
			continue
		}
		test, ok := branch.Cond.(*ssa.BinOp)
		if !ok || test.Op != token.LSS && test.Op != token.LEQ || !isCounter(test.X) {
			continue
		}
		bound, constant := constantOf(test.Y)
		if !constant {
			bound = uncounted
		}
		turns *= max(bound, 1)
		counted = true
	}
	if !counted {
		return math.Inf(1)
	}
	return turns
}

func isCounter(v ssa.Value) bool {
	switch v := v.(type) {
	case *ssa.BinOp:
		return isCounter(v.X)
	case *ssa.UnOp: // a counter that a closure captures
		return isCounter(v.X)
	}
	_, ok := v.(*ssa.Phi)
	return ok
}

// hasValue reports whether a receive visibly finds a value: it follows a test of
// the length, or gives back the place that the same code took in a semaphore.
func (p *program) hasValue(receive *ssa.UnOp) bool {
	if p.lengthTested(receive.X, receive) {
		return true
	}
	values := 0
	for at := ssa.Instruction(receive); ; at = p.sites[at.Parent()][0] {
		fn := at.Parent()
		for instr := range instructions(fn) {
			if ch, change := p.levelChange(instr); ch != nil && precedes(instr, at) && p.same(ch, receive.X) {
				// A receive in a loop needs a send in every turn.
				if instr.Block() == at.Block() || !reaches(at.Block(), at.Block(), instr.Block()) {
					values += change
				}
			}
		}
		if values > 0 || fn.Parent() == nil || len(p.sites[fn]) == 0 {
			return values > 0
		}
	}
}

// levelChange returns the channel whose buffer instr fills or empties, and by how much.
func (p *program) levelChange(instr ssa.Instruction) (ch ssa.Value, change int) {
	switch instr := instr.(type) {
	case *ssa.UnOp:
		if instr.Op == token.ARROW {
			return instr.X, -1
		}
	case *ssa.Send:
		if p.hasRoom(instr) {
			return instr.Chan, 1
		}
	case *ssa.Select:
		if !instr.Blocking && len(instr.States) == 1 && instr.States[0].Send != nil {
			return instr.States[0].Chan, 1
		}
	case *ssa.Call:
		if keyOf(staticTarget(instr.Common()).obj) == "percore/coop.SendTo" {
			return instr.Call.Args[0], 1
		}
	}
	return nil, 0
}

// lengthTested reports whether op runs only after a comparison of len(ch).
func (p *program) lengthTested(ch ssa.Value, op ssa.Instruction) bool {
	for instr := range instructions(op.Parent()) {
		test, ok := instr.(*ssa.BinOp)
		if !ok || test.Block() == op.Block() || !precedes(test, op) {
			continue
		}
		for _, operand := range []ssa.Value{test.X, test.Y} {
			if call, ok := operand.(*ssa.Call); ok && builtinOf(call.Common()) == "len" && p.same(call.Call.Args[0], ch) {
				return true
			}
		}
	}
	return false
}

func builtinOf(call *ssa.CallCommon) string {
	if builtin, ok := call.Value.(*ssa.Builtin); ok {
		return builtin.Name()
	}
	return ""
}
