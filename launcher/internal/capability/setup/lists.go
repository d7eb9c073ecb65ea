package setup

import (
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// stopInLists rewrites "A && B" as "{ A || exit; } && B". Shells ignore a failure on the
// left of &&, even under "set -e", so "source missing && echo ok; true" would succeed.
//
// It leaves alone a failure that the command handles, with || or as a condition, and a test
// such as "[ -f env ] && . env". A command that it cannot parse is left to the shell.
func stopInLists(command string) string {
	file, err := syntax.NewParser().Parse(strings.NewReader(command), "")
	if err != nil {
		file, err = syntax.NewParser(syntax.Variant(syntax.LangZsh)).Parse(strings.NewReader(command), "")
	}
	if err != nil {
		return command
	}
	edits := insertions{}
	edits.visit(file.Stmts...)
	for _, offset := range slices.Backward(slices.Sorted(maps.Keys(edits))) {
		command = command[:offset] + edits[offset] + command[offset:]
	}
	return command
}

// insertions holds texts, by their offset in the command.
type insertions map[uint]string

// visit is given statements whose failure nothing handles.
func (in insertions) visit(stmts ...*syntax.Stmt) {
	for _, stmt := range stmts {
		if stmt.Negated || stmt.Background {
			continue
		}
		switch cmd := stmt.Cmd.(type) {
		case *syntax.BinaryCmd:
			in.visitList(cmd)
		case *syntax.Block:
			in.visit(cmd.Stmts...)
		case *syntax.Subshell:
			in.visit(cmd.Stmts...)
		case *syntax.IfClause:
			for branch := cmd; branch != nil; branch = branch.Else {
				in.visit(branch.Then...)
			}
		case *syntax.ForClause:
			in.visit(cmd.Do...)
		case *syntax.WhileClause:
			in.visit(cmd.Do...)
		case *syntax.CaseClause:
			for _, item := range cmd.Items {
				in.visit(item.Stmts...)
			}
		}
	}
}

func (in insertions) visitList(list *syntax.BinaryCmd) {
	if list.Op != syntax.AndStmt && list.Op != syntax.OrStmt {
		return
	}
	in.visit(list.Y)
	for list != nil && list.Op == syntax.AndStmt {
		// "A && B && C" is parsed as "(A && B) && C".
		part := list.X
		earlier, _ := part.Cmd.(*syntax.BinaryCmd)
		if earlier != nil && earlier.Op == syntax.AndStmt {
			part = earlier.Y
		}
		if !isTest(part) {
			in[part.Pos().Offset()] += "{ "
			in[list.OpPos.Offset()] += " || exit; } "
			in.visit(part)
		}
		list = earlier
	}
}

// isTest reports whether a statement only asks a question, so that "no" is not a failure.
func isTest(stmt *syntax.Stmt) bool {
	switch cmd := stmt.Cmd.(type) {
	case *syntax.TestClause, *syntax.ArithmCmd:
		return true
	case *syntax.BinaryCmd:
		return stmt.Negated || isTest(cmd.Y)
	case *syntax.CallExpr:
		var words string
		for _, word := range cmd.Args {
			words += word.Lit() + " "
		}
		return stmt.Negated || slices.ContainsFunc(tests, func(test string) bool { return strings.HasPrefix(words, test+" ") })
	}
	return stmt.Negated
}

var tests = []string{"[", "test", "command -v", "type", "which", "grep -q"}
