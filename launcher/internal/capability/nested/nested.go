// Package nested finds a second launcher under the ranks, such as torchrun or mpirun, that
// would start a job of its own under each of them. The ranks' command line and the processes
// that they start are certain. A shell script's text is only a reason to warn.
package nested

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// A Call is a launcher's command line that would split the job if every rank ran it.
type Call struct {
	// Launcher is its name as typed.
	Launcher string
	// Remedy is a sentence that says how to get one job, and WayRound how to keep separate ones.
	Remedy, WayRound string
	// Script names the shell script in which it was read. It is empty for a call that is
	// the ranks' command, and so is certain.
	Script string

	// Program is the command of its workers. It is nil unless that and the count below say all
	// that the command line does.
	Program []string
	// PerHost is how many workers it was told to start on a host, as torchrun's
	// --nproc-per-node has it, and Total how many in all. At most one is set.
	PerHost string
	Total   int
	// Usual is the PerHost that it takes by itself, for a job whose size nobody has given.
	Usual string
	// Hosts is how many it was told to use, or 0. Even says that all must have as many workers.
	Hosts int
	Even  bool
	// Flags are those of gorun's that Program needs.
	Flags []string
}

// maxScripts is how many shell scripts are read, as they may run each other.
const maxScripts = 8

// Find returns the first such call that the command of so many ranks leads to, or nil.
// Dir and env are the ranks'. It runs nothing.
func Find(argv []string, dir string, env []string, ranks int) *Call {
	return (&search{dir: dir, ranks: ranks}).command(argv, env)
}

type search struct {
	dir            string
	ranks, scripts int
}

func (s *search) command(typed, env []string) *Call {
	argv, env := unwrap(typed, env)
	// Any program may be named ds. DeepSpeed's shows itself when it starts.
	if len(argv) == 0 || allowed(env) || filepath.Base(argv[0]) == "ds" {
		return nil
	}
	if in := read(argv, env); in != nil {
		if !in.splits(s.ranks) {
			return nil
		}
		call := &Call{Launcher: in.name, Remedy: in.remedy(), WayRound: in.wayRound()}
		if len(argv) == len(typed) && in.translator != nil {
			in.translator(in, call, argv, s.dir, env)
		} else if len(argv) == len(typed) {
			in.translate(call, argv, s.dir, env)
		}
		return call
	}
	if cmdline.IsShell(argv[0]) {
		return s.script(cmdline.Shell(argv[1:]), env)
	}
	if strings.Contains(argv[0], "/") || strings.HasSuffix(argv[0], ".sh") {
		if path := lookup.Program(env, s.dir, argv[0]); slices.ContainsFunc(cmdline.Shebang(path), cmdline.IsShell) {
			return s.script(cmdline.Call{Script: path, Args: argv[1:]}, env)
		}
	}
	return nil
}

func (s *search) script(shell cmdline.Call, env []string) *Call {
	s.scripts++
	if s.scripts > maxScripts {
		return nil
	}
	for command := range cmdline.NewScript(shell, lookup.Within(s.dir, shell.Script), env).Commands() {
		if !command.Complete {
			continue // what is missing may be the options that allow it
		}
		if call := s.command(command.Args, command.Env); call != nil {
			call.Program = nil
			call.Script = cmp.Or(call.Script, strings.TrimPrefix(shell.Script, s.dir+"/"), "the shell's command")
			return call
		}
	}
	return nil
}

// unwrap returns the command that wrappers such as env and "uv run" will run, and its
// variables. It returns no command after an option whose number of values it does not know.
func unwrap(argv, env []string) (command, commandEnv []string) {
	for len(argv) > 0 {
		name := filepath.Base(argv[0])
		switch {
		case among("env nice ionice nohup setsid stdbuf time timeout taskset numactl chrt", name):
			argv = argv[1:]
		case among("conda mamba micromamba uv poetry pixi pdm", name) && len(argv) > 1 && argv[1] == "run":
			argv = argv[2:]
		default:
			return argv, env
		}
		for len(argv) > 0 {
			word := argv[0]
			option, assigns := strings.HasPrefix(word, "-"), strings.Contains(word, "=")
			if assigns && !option {
				env = append(slices.Clip(env), word)
			} else if len(argv) > 1 && (isNumber(argv[1]) && option || among("conda mamba micromamba", name) && among("-n --name -p --prefix", word)) {
				argv = argv[1:]
			} else if option && !assigns && word != "--" {
				return nil, env
			} else if !option && !isNumber(word) {
				break
			}
			argv = argv[1:]
		}
	}
	return nil, env
}

// isNumber also takes a duration and a list of CPUs.
func isNumber(word string) bool { return word != "" && word[0] >= '0' && word[0] <= '9' }

// translate fills in the call's Program and count, unless the launcher has been given an
// option that they do not express, or would do more for its workers than start them.
func (in *invocation) translate(call *Call, argv []string, dir string, env []string) {
	for option, value := range in.options {
		switch total, _ := strconv.Atoi(value); {
		case among(in.perHost, option) && (total > 0 || among("gpu cpu auto", value)):
			call.PerHost = value
		case among(in.total, option) && total > 0:
			call.Total = total
		case option == in.nodes && value == "1", among(in.expressible, option) && value == "":
		default:
			return
		}
	}
	switch {
	case in.total != "" && call.Total > 0 && !slices.Contains(in.program, ":"): // a colon starts another program
		call.Program = in.program
	case in.perHost == "":
	case in.name == "torch.distributed.launch" && !in.has("use-env"): // it adds --local-rank to the arguments
	case in.has("no-python"):
		call.Program = in.program
	case in.has("m module"):
		call.Program = slices.Concat([]string{workersPython(argv[0], dir, env), "-m"}, in.program)
	default:
		call.Program = slices.Concat([]string{workersPython(argv[0], dir, env)}, in.program)
	}
}

// workersPython returns the Python with which torchrun, run as program, starts its workers.
func workersPython(program, dir string, env []string) string {
	return cmp.Or(lookup.Value(env, "PYTHON_EXEC"), launchersPython(program, dir, env))
}

// launchersPython returns the Python under which a launcher runs.
func launchersPython(program, dir string, env []string) string {
	if cmdline.IsPython(program) {
		return program
	}
	own := filepath.Join(filepath.Dir(program), "python")
	path := lookup.Program(env, dir, program)
	if words := cmdline.Shebang(path); len(words) > 0 && cmdline.IsPython(words[len(words)-1]) {
		own = words[len(words)-1]
	} else if path != "" && lookup.Program(env, dir, own) == "" {
		return "python3" // This torchrun is a link to gorun, beside no Python.
	}
	if filepath.Dir(own) == filepath.Dir(lookup.Program(env, dir, "python")) && filepath.IsAbs(own) {
		return "python"
	}
	return own
}

// remedy says how to get one job.
func (in *invocation) remedy() string {
	if in.instead != "" {
		return in.instead
	}
	return fmt.Sprintf("gorun does the work of %s. Have gorun run the program itself, with gorun's flags for any options that you need.", in.name)
}

// wayRound says how to keep the separate jobs.
func (in *invocation) wayRound() string {
	if in.has(in.nodes) && in.options[in.nodes] != "1" {
		return allowAny
	}
	return fmt.Sprintf("If separate jobs are meant, give %s %s.", in.name, in.advice)
}
