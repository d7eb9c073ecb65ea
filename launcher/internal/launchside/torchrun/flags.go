// Package torchrun owns what is particular to PyTorch's torchrun: its command line, the
// variables that it gives a rank, and where it puts a rank's output. It starts nothing.
package torchrun

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// A flag is one of torchrun's. Each also has a spelling with underscores, and a
// variable that gives its default, such as PET_NPROC_PER_NODE.
type flag struct {
	name, letter string
	// arg is the value's placeholder, and is empty for a switch.
	arg, initial string
	// flagOnly says that it has no variable.
	flagOnly bool
	help     string
}

func flags() []flag {
	return []flag{
		{name: "nnodes", arg: "N|MIN:MAX", initial: "1:1", help: "Run on so many hosts."},
		{name: "nproc-per-node", arg: "N|gpu|cpu|auto", initial: "1", help: "Start so many ranks on this host."},
		{name: "standalone", help: "Run on this host alone, on a free port."},
		{name: "rdzv-backend", arg: "static|c10d", initial: "static", help: "Number the hosts by --node-rank, or as they come."},
		{name: "rdzv-endpoint", arg: "HOST[:PORT]", help: "Meet the other hosts there."},
		{name: "rdzv-id", arg: "ID", initial: "none", help: "Meet only hosts that have this id."},
		{name: "rdzv-conf", arg: "KEY=VALUE,...", help: "Set join_timeout, last_call_timeout, is_host."},
		{name: "node-rank", arg: "N", initial: "0", help: "This host's place, for static."},
		{name: "master-addr", arg: "HOST", initial: "127.0.0.1", help: "Where node rank 0 is, for static."},
		{name: "master-port", arg: "PORT", help: "Its port. Default: 29500."},
		{name: "local-addr", arg: "HOST", help: "Where other hosts reach this one, for c10d."},
		{name: "max-restarts", arg: "N", initial: "0", help: "Start all ranks again, up to N times."},
		{name: "shutdown-timeout", arg: "SECONDS", help: "Wait so long from TERM to KILL. Default: 30."},
		{name: "signals-to-handle", arg: "LIST", initial: "SIGTERM,SIGINT,SIGHUP,SIGQUIT", help: "May also name SIGUSR1 and SIGUSR2."},
		{name: "role", arg: "NAME", initial: "default", help: "Set ROLE_NAME."},
		{name: "module", letter: "m", help: "Run SCRIPT as python -m does."},
		{name: "no-python", help: "Run SCRIPT itself."},
		{name: "run-path", help: "Run SCRIPT with Python in any case."},
		{name: "virtual-local-rank", help: "Show each rank one GPU, and LOCAL_RANK=0."},
		{name: "numa-binding", arg: "node|exclusive", flagOnly: true, help: "Keep each rank near its GPU."},
		{name: "log-dir", arg: "DIR", help: "Keep the logs under DIR."},
		{name: "redirects", letter: "r", arg: "STREAMS", initial: "0", help: "Log stdout (1), stderr (2) or both (3)."},
		{name: "tee", letter: "t", arg: "STREAMS", initial: "0", help: "Log them, and show them with a prefix."},
		{name: "log-line-prefix-template", arg: "TEXT", help: "Default: [${role_name}${local_rank}]:"},
		{name: "local-ranks-filter", arg: "LIST", help: "Show only these local ranks."},
		{name: "duplicate-stdout-filters", arg: "LIST", help: "Also log the lines that hold one of these."},
		{name: "duplicate-stderr-filters", arg: "LIST", help: "The same for stderr."},
		{name: "monitor-interval", arg: "SECONDS", initial: "0.1", help: "Not needed: an exit is seen at once."},
		{name: "start-method", arg: "METHOD", initial: "spawn", help: "Not needed: each rank is a new process."},
		{name: "event-log-handler", arg: "null", initial: "null", help: "No other handler is available."},
		{name: "logs-specs", arg: "default", flagOnly: true, help: "No plug-in is available."},
		{name: "print-completion", arg: "SHELL", flagOnly: true, help: "Not available."},
		{name: "help", letter: "h", flagOnly: true, help: "Show this text."},
	}
}

// Help returns the text of --help.
func Help() string {
	var b strings.Builder
	b.WriteString("This is gorun, in place of PyTorch's torchrun.\n\nUsage: torchrun [flags] SCRIPT [ARGUMENT ...]\n\n")
	for _, f := range flags() {
		head := strings.TrimSpace("--" + f.name + " " + f.arg)
		if f.letter != "" {
			head = "-" + f.letter + ", " + head
		}
		fmt.Fprintf(&b, "  %-32s %s\n", head, f.help)
	}
	return b.String() + "\nA variable such as PET_NNODES gives a flag's default.\n"
}

func (f flag) variable() string {
	return "PET_" + strings.ToUpper(strings.ReplaceAll(f.name, "-", "_"))
}

// A value is what a flag has been given.
type value struct {
	text string
	// source is the flag or the variable to name in a message.
	source string
	// given says that the user set it, so that it is not merely the default.
	given bool
}

// values are by the flags' names.
type values map[string]value

// readFlags returns every flag's value, and the script with its arguments. It follows
// Python's argparse.
func readFlags(args, environ []string) (_ values, command []string, _ error) {
	v, all := values{}, flags()
	for _, f := range all {
		v[f.name] = value{text: f.initial, source: "--" + f.name}
		if text, set := lookup.Variable(environ, f.variable()); set && !f.flagOnly {
			v[f.name] = value{text, f.variable(), true}
		}
	}
	for len(args) > 0 && isFlag(args[0]) && args[0] != "--" {
		word := args[0]
		args = args[1:]
		f, text, attached, err := resolve(all, word)
		if err != nil {
			return nil, nil, err
		}
		switch {
		case f.arg == "" && attached && !strings.HasPrefix(word, "--") && text != "" && word[2] != '=' && isFlag("-"+text):
			args, text = append([]string{"-" + text}, args...), "1" // as in -mt3
		case f.arg == "" && attached:
			return nil, nil, fmt.Errorf("--%s takes no value", f.name)
		case f.arg == "":
			text = "1"
		case attached:
		case len(args) == 0 || isFlag(args[0]) && !strings.Contains(args[0], " "):
			return nil, nil, fmt.Errorf("--%s needs a value: --%[1]s %s", f.name, f.arg)
		default:
			text, args = args[0], args[1:]
		}
		v[f.name] = value{text, "--" + f.name, true}
		if f.name == "help" || f.name == "print-completion" {
			return v, nil, nil
		}
	}
	// argparse drops one "--", from just before the script or just after it.
	if i := slices.Index(args[:min(2, len(args))], "--"); i >= 0 {
		args = slices.Delete(slices.Clone(args), i, i+1)
	}
	if len(args) == 0 {
		return nil, nil, errors.New("no script to run; try torchrun --nproc-per-node 2 train.py, or torchrun --help")
	}
	return v, args, nil
}

func isFlag(word string) bool {
	_, err := strconv.ParseFloat(word, 64)
	return len(word) > 1 && word[0] == '-' && err != nil
}

// resolve finds the flag that a word names or begins to, and any value attached to it.
func resolve(all []flag, word string) (_ flag, text string, attached bool, _ error) {
	name, text, attached := strings.Cut(word, "=")
	var found []flag
	var names []string
	for _, f := range all {
		spellings := []string{"--" + f.name, "--" + strings.ReplaceAll(f.name, "-", "_")}
		switch {
		case slices.Contains(spellings, name), name == "-"+f.letter && f.letter != "":
			return f, text, attached, nil
		case word[:2] == "-"+f.letter:
			return f, word[2:], true, nil
		case len(name) > 2 && slices.ContainsFunc(spellings, func(s string) bool { return strings.HasPrefix(s, name) }):
			found, names = append(found, f), append(names, spellings[0])
		}
	}
	switch len(found) {
	case 0:
		return flag{}, "", false, fmt.Errorf("torchrun has no flag %s; torchrun --help lists them, and gorun's own flags need the name gorun", name)
	case 1:
		return found[0], text, attached, nil
	}
	return flag{}, "", false, fmt.Errorf("%s is ambiguous: it could be %s", name, strings.Join(names, ", "))
}
