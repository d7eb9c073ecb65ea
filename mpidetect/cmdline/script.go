package cmdline

import (
	"errors"
	"io"
	"iter"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxScript bounds a script's text, and also a value, which a script could double on every line.
	maxScript = 64 << 10
	// maxSyntaxErrors bounds how often reading starts again after a line that is not Bash.
	maxSyntaxErrors = 32
)

// A Script is a shell script that is being read.
type Script struct {
	// Env holds its variables as NAME=value, of which the last wins. The caller may add to
	// it between commands.
	Env []string

	text string
	// params are $0, $1 and so on.
	params []string
}

// A Command is a simple command that a script may run.
type Command struct {
	// Args are its words, expanded, and without a leading exec or command.
	Args []string
	// Env holds the script's variables, and then the assignments in front of the command.
	Env []string
	// Complete is false if a word has an unset variable, or another command's output.
	Complete bool
}

// NewScript returns the script of a shell's call. Path is where its Script was found.
func NewScript(call Call, path string, env []string) *Script {
	s := &Script{Env: slices.Clone(env), text: call.Code, params: call.Args}
	if call.Script != "" {
		s.text = strings.TrimPrefix(ReadStart(path, maxScript), "\ufeff")
		s.params = slices.Concat([]string{path}, call.Args)
	}
	return s
}

// Commands yields the commands of every branch and function, in the order of the text, up
// to an exec or exit that no branch guards. So it can only guess at what the script runs.
func (s *Script) Commands() iter.Seq[Command] {
	return func(yield func(Command) bool) {
		going := true
		for statement := range statements(s.text) {
			syntax.Walk(statement, func(node syntax.Node) bool {
				switch node := node.(type) {
				case *syntax.DeclClause:
					s.Env = append(s.Env, s.assignments(node.Args)...)
				case *syntax.CallExpr:
					command := s.command(node)
					if going && len(command.Args) > 0 {
						going = yield(command)
					}
				}
				return going
			})
			if !going || ends(statement) {
				return
			}
		}
	}
}

// statements passes over what it cannot parse, as a script may be for csh or zsh.
func statements(text string) iter.Seq[*syntax.Stmt] {
	return func(yield func(*syntax.Stmt) bool) {
		for range maxSyntaxErrors {
			var line uint
			for statement, err := range syntax.NewParser().StmtsSeq(strings.NewReader(text)) {
				if parse, ok := errors.AsType[syntax.ParseError](err); ok {
					line = parse.Pos.Line()
				} else if language, ok := errors.AsType[syntax.LangError](err); ok {
					line = language.Pos.Line()
				} else if err == nil && !yield(statement) {
					return
				}
			}
			if line == 0 {
				return
			}
			for range line {
				_, text, _ = strings.Cut(text, "\n")
			}
		}
	}
}

// ends reports whether nothing after a statement can run.
func ends(statement *syntax.Stmt) bool {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || statement.Background || len(call.Args) == 0 {
		return false
	}
	name := call.Args[0].Lit()
	return name == "exit" || name == "exec" && len(call.Args) > 1
}

// command expands a call. One that is only assignments sets the script's variables.
func (s *Script) command(call *syntax.CallExpr) Command {
	c := Command{Complete: true}
	for _, word := range call.Args {
		fields, complete := s.expand(func(config *expand.Config) ([]string, error) { return expand.Fields(config, word) })
		c.Args = append(c.Args, fields...)
		c.Complete = c.Complete && complete
	}
	for len(c.Args) > 0 && (c.Args[0] == "exec" || c.Args[0] == "command") {
		c.Args = c.Args[1:]
	}
	assigned := s.assignments(call.Assigns)
	if len(call.Args) == 0 {
		s.Env = append(s.Env, assigned...)
	} else {
		c.Env = append(slices.Clip(s.Env), assigned...)
	}
	return c
}

func (s *Script) assignments(assigns []*syntax.Assign) (entries []string) {
	for _, assign := range assigns {
		if assign.Name == nil || assign.Naked {
			continue
		}
		fields, _ := s.expand(func(config *expand.Config) ([]string, error) {
			value, err := expand.Literal(config, assign.Value)
			return []string{value}, err
		})
		value := strings.Join(fields, "")
		if assign.Append {
			value = variables{s}.Get(assign.Name.Value).Str + value
		}
		entries = append(entries, assign.Name.Value+"="+value[:min(len(value), maxScript)])
	}
	return entries
}

// expand runs an expansion, in which whatever is unknown stands for nothing.
func (s *Script) expand(run func(*expand.Config) ([]string, error)) (fields []string, complete bool) {
	// Package expand panics at syntax that it does not implement, and a guess must not end gorun.
	defer func() {
		if recover() != nil {
			fields, complete = nil, false
		}
	}()
	complete = true
	config := &expand.Config{Env: variables{s}, NoUnset: true}
	config.ProcSubst = func(*syntax.ProcSubst) (string, error) { return "/dev/fd/63", nil }
	config.CmdSubst = func(output io.Writer, substitution *syntax.CmdSubst) error {
		// Scripts find their own directory with $(dirname "$0").
		if len(substitution.Stmts) == 1 {
			if call, ok := substitution.Stmts[0].Cmd.(*syntax.CallExpr); ok && len(call.Args) == 2 && call.Args[0].Lit() == "dirname" {
				path, err := expand.Literal(config, call.Args[1])
				_, writeErr := io.WriteString(output, filepath.Dir(path))
				return errors.Join(err, writeErr)
			}
		}
		complete = false
		return nil
	}
	fields, err := run(config)
	if err != nil {
		config.NoUnset, complete = false, false
		fields, _ = run(config) // a word that cannot be expanded is left out
	}
	return fields, complete
}

// variables shows a script's variables and parameters to package expand. An empty variable
// counts as unset, since that is all that is left of a value that is not known.
type variables struct{ *Script }

func (v variables) Get(name string) expand.Variable {
	if name == "@" || name == "*" {
		return expand.Variable{Set: true, Kind: expand.Indexed, List: append([]string{}, v.params[min(1, len(v.params)):]...)}
	}
	var value string
	if n, err := strconv.Atoi(name); err == nil && n >= 0 && n < len(v.params) {
		value = v.params[n]
	}
	for _, entry := range slices.Backward(v.Env) {
		if key, text, _ := strings.Cut(entry, "="); key == name {
			value = text
			break
		}
	}
	if value == "" {
		return expand.Variable{}
	}
	return expand.Variable{Set: true, Kind: expand.String, Str: value}
}

// Set serves ${NAME:=default}.
func (v variables) Set(name string, value expand.Variable) error {
	v.Env = append(v.Env, name+"="+value.String())
	return nil
}

// Each serves only ${!PREFIX*}, which picks no program.
func (variables) Each(func(string, expand.Variable) bool) {}
