package check

import (
	"go/ast"
	"go/token"
	"regexp"
	"slices"
)

var markPattern = regexp.MustCompile(`(^|\s)//\s*percore:ok(\s|:|$)`)

// marks are the stretches of source that //percore:ok says are meant.
type marks []span

type span struct{ from, to token.Pos }

func (m marks) cover(pos token.Pos) bool {
	return slices.ContainsFunc(m, func(s span) bool { return s.from <= pos && pos <= s.to })
}

func findMarks(fset *token.FileSet, files []*ast.File) marks {
	var found marks
	for _, file := range files {
		for _, group := range file.Comments {
			for _, comment := range group.List {
				if markPattern.MatchString(comment.Text) {
					found = append(found, markedBy(fset.File(file.Pos()), file, group))
				}
			}
		}
	}
	return found
}

// markedBy returns what a mark covers: the code before it on its line, or else
// the statement, declaration or file that begins on the next.
func markedBy(lines *token.File, file *ast.File, group *ast.CommentGroup) span {
	if group.End() < file.Package {
		return span{file.FileStart, file.FileEnd}
	}
	lineOf := func(pos token.Pos) int { return lines.PositionFor(pos, false).Line }
	own := span{lines.LineStart(lineOf(group.Pos())), group.Pos()}
	var next span
	for node := range ast.Preorder(file) {
		switch node.(type) {
		case *ast.Comment, *ast.CommentGroup:
			continue
		}
		if (marks{own}).cover(node.Pos()) || (marks{own}).cover(node.End()) {
			if stmt := endingOn(own, file); stmt != nil {
				own.from = min(own.from, stmt.Pos())
			}
			return own
		}
		if node.Pos().IsValid() && lineOf(node.Pos()) == lineOf(group.End())+1 {
			next = span{group.End(), max(next.to, node.End())}
		}
	}
	return next
}

// endingOn returns the simple statement that ends on a line. It may have begun
// on an earlier one.
func endingOn(line span, file *ast.File) ast.Node {
	var found ast.Node
	for node := range ast.Preorder(file) {
		switch node.(type) {
		case *ast.ExprStmt, *ast.AssignStmt:
			if (marks{line}).cover(node.End()) {
				found = node
			}
		}
	}
	return found
}
