package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"
	"github.com/urfave/cli/v2"

	"github.com/gorun/gorun/launcher"
)

// A request is what one command line asks for.
type request struct {
	options launcher.Options

	doctor, json, dryRun, checkBuild, verbose bool
	detach                                    bool
	coordinator                               string
	// document names a text to print instead of running anything.
	document string
	// link and unlink have the names of those flags.
	link, unlink []string

	// These are kept until finish merges them into options.
	hosts, hostfile, configFile string
	envFiles, exports           []string
	elastic                     launcher.ElasticOptions
	tuning                      map[string]string
	// typedHost says that --hostfile was shortened to mpirun's -host.
	typedHost bool

	table table
	// given holds the names of the flags that were used.
	given    map[string]bool
	typed    typedFlags
	history  launcher.History
	secrets  []secret
	warnings []string
	problems *multierror.Error
}

func newRequest(environ []string) *request {
	r := &request{tuning: map[string]string{}, given: map[string]bool{}}
	r.options.Environ = environ
	r.table = newTable(r)
	return r
}

// maxMessages bounds the problems, and the warnings. A file of the wrong kind
// would otherwise get one for each line.
const maxMessages = 100

func (r *request) fail(err error) {
	if n := len(r.problems.WrappedErrors()); n < maxMessages {
		r.problems = multierror.Append(r.problems, err)
	} else if n == maxMessages {
		r.problems = multierror.Append(r.problems, fmt.Errorf("only the first %d problems are shown", maxMessages))
	}
}

func (r *request) warn(format string, args ...any) {
	if n := len(r.warnings); n < maxMessages {
		r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
	} else if n == maxMessages {
		r.warnings = append(r.warnings, fmt.Sprintf("only the first %d warnings are shown", maxMessages))
	}
}

// err returns every problem found so far, one a line.
func (r *request) err() error {
	return errors.Join(r.problems.WrappedErrors()...)
}

// parse reads the arguments that follow gorun's name. It opens no file.
func (r *request) parse(args []string) {
	words := []string{"gorun"}
	// Only the first word can be the subcommand, so that after any flag, or
	// after --, a program of the same name runs.
	if len(args) > 0 && args[0] == "doctor" {
		words = append(words, "doctor")
		args = args[1:]
	}
	if slices.Equal(args, []string{"help"}) && !onPath("help") {
		args = []string{"--help"}
	}
	flags, command := r.normalise(args)
	r.history = launcher.History{Flags: args[:len(args)-len(command)], Command: command}
	var assignments []string
	for len(command) > 0 && isAssignment(command[0]) {
		r.conceal(command[0], len(command)-1)
		assignments = append(assignments, command[0])
		command = command[1:]
		if len(command) > 0 && looksLikeFlag(command[0]) {
			name, _, _ := strings.Cut(command[0], "=")
			r.fail(fmt.Errorf("put %s and other flags before the NAME=value words", name))
		}
	}
	r.options.Command = command
	r.fail(r.app().Run(append(words, flags...)))
	r.exports = append(r.exports, assignments...)
}

// app returns the flag table in urfave/cli's form. That library is never given the job's command,
// which it might take for a subcommand.
func (r *request) app() *cli.App {
	var flags []cli.Flag
	for _, f := range r.table.flags() {
		// Declaring all hundred would add a millisecond to every launch.
		if name := f.name(); r.given[name] {
			flags = append(flags, &cli.GenericFlag{Name: strings.TrimLeft(name, "-"), Value: flagValue{r, f}})
		}
	}
	action := func(c *cli.Context) error {
		r.doctor = c.Command.Name == "doctor"
		return nil
	}
	return &cli.App{
		Name: "gorun", Flags: flags, Action: action, HideHelp: true, HideVersion: true,
		Commands: []*cli.Command{{Name: "doctor", Flags: flags, Action: action, HideHelp: true}},
	}
}

// flagValue is a cli.Generic that notes a bad value and lets parsing go on, so
// that all problems are told at once.
type flagValue struct {
	request *request
	flag    *flag
}

func (flagValue) String() string { return "" }

func (v flagValue) Set(text string) error {
	err := v.flag.set(text)
	if v.flag.choices != nil && !slices.Contains(v.flag.choices, text) {
		err = fmt.Errorf("want %s, not %q", alternatives(v.flag.choices), text)
	}
	if err != nil {
		v.request.fail(fmt.Errorf("%s: %w", v.flag.name(), err))
	}
	return nil
}

// finish completes options from the files that were named and the environment.
func (r *request) finish() {
	o := &r.options
	if r.configFile != "" {
		r.readConfig(r.configFile)
	}
	for _, path := range r.envFiles {
		o.Env = append(o.Env, r.readEnvFile(path)...)
	}
	o.Env = slices.Concat(o.Env, r.tuningEnv(), r.exports)
	r.readHosts()
	r.finishElastic()
	r.timeFromEnv(&o.StartTimeout, "HOROVOD_START_TIMEOUT")

	switch {
	case r.json && !r.doctor:
		r.fail(errors.New("--json belongs to gorun doctor; --report FILE describes a job in JSON"))
	case o.Bandwidth && !r.doctor:
		r.fail(errors.New("--bandwidth belongs to gorun doctor"))
	case r.doctor && (r.dryRun || r.checkBuild):
		r.fail(errors.New("gorun doctor takes neither --dry-run nor --check-build"))
	case r.doctor && (r.detach || r.coordinator != ""):
		r.fail(errors.New("gorun doctor takes neither --detach nor --coordinator"))
	case r.given["--coordinator"] && r.coordinator == "":
		r.fail(errors.New("--coordinator needs the name of one of the job's hosts"))
	case len(o.Command) == 0 && !r.doctor && !r.checkBuild && r.err() == nil:
		r.fail(errors.New("no program to run; try gorun -np 2 python train.py, or gorun --help"))
	case len(o.Command) > 0 && o.Command[0] == "job" && !onPath("job"):
		r.warn("running a program named job; to work on your jobs, put that word first")
	case len(o.Command) > 0 && o.Command[0] == "doctor" && !onPath("doctor"):
		r.warn("running a program named doctor; to check hosts, put that word first")
	}
}

func (r *request) finishElastic() {
	if r.elastic.DiscoveryCommand != "" || r.given["--min-np"] {
		r.timeFromEnv(&r.elastic.Timeout, "HOROVOD_ELASTIC_TIMEOUT")
		r.options.Elastic = &r.elastic
		return
	}
	for _, name := range []string{"--max-np", "--elastic-timeout", "--reset-limit", "--blacklist-cooldown-range"} {
		if r.given[name] {
			r.warn("%s has no effect without --min-np or --host-discovery-script", name)
		}
	}
}

// timeFromEnv fills a time that no flag gave, or that a flag gave as 0.
func (r *request) timeFromEnv(to *time.Duration, variable string) {
	text := valueOf(variable, r.options.Environ)
	if *to == 0 && text != "" {
		if err := parsed(to, parseDuration)(text); err != nil {
			r.fail(fmt.Errorf("%s: %w", variable, err))
		}
	}
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// alternatives writes "a, b or c".
func alternatives(words []string) string {
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " or " + words[last]
}
