package mpidetect

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
)

// Request is a user's options for mpirun, sorted by who must act on them.
// mpirun starts only stand-ins, through gorun as its remote shell. So options
// about the ranks' variables, place, directory and output, or about logging in,
// would have no effect there, and gorun must carry them out.
type Request struct {
	// Rest are the options that stay with mpirun.
	Rest []string
	// Ineffective names the options that neither gorun nor mpirun can carry out.
	Ineffective []string

	// Env holds NAME=value, or the NAME of a variable to forward. A final * stands
	// for any ending.
	Env, Unset []string
	// Wrapper is a program, such as numactl, that follows the options.
	Wrapper []string
	// RemoteShell is a command that takes a host and a command line.
	RemoteShell []string

	NumProc, RanksPerHost int
	Hosts, Hostfile       string
	Dir, OutputDir        string
	Timestamps            bool
}

// standInOptions act on the processes that mpirun starts, or on their output.
const standInOptions = `aps enable-x envnone errfile-pattern gdb genvnone gtool gtoolfile membind merge-stderr-to-stdout mps
	outfile-pattern output path preload-binary prepend-pattern s set-cwd-to-session-dir stdin stop-on-exec xml xterm`

// impliedOptions ask for what gorun does anyway, or say how mpirun's daemons
// are started, which is always from one host through gorun.
const impliedOptions = `allow-run-as-root envall genvall l prepend-rank tag-output
	plm_rsh_no_tree_spawn plm_ssh_no_tree_spawn plm_rsh_num_concurrent plm_ssh_num_concurrent`

// ReadRequest sorts a user's options, whichever MPI they are written for.
func ReadRequest(args []string) (Request, error) {
	var r Request
	var err error
	args, r.RemoteShell, err = TakeRemoteShell(args)
	if err != nil {
		return r, err
	}
	options, delimiter := splitOptions(args), ";"
	for _, o := range options {
		if o.name == envList+"_delimiter" {
			delimiter = cmp.Or(o.value(), delimiter)
		}
	}
	var errs []error
	for _, o := range options {
		if listed(withOneValue+" genv env", o.name) && o.value() == "" {
			errs = append(errs, fmt.Errorf("%s needs a value", o.words[0]))
		} else if variables, ok := o.variables(delimiter); ok {
			r.Env = append(r.Env, variables...)
		} else {
			errs = append(errs, r.take(o))
		}
	}
	return r, errors.Join(errs...)
}

func (r *Request) take(o option) (err error) {
	switch o.name {
	case "":
		r.Wrapper = o.words
		if o.words[0] == "--" {
			r.Wrapper = o.words[1:]
		}
	case "unset-env":
		r.Unset = append(r.Unset, o.value())
	case "n", "np", "c":
		r.NumProc, err = o.count()
	case "N", "npernode", "ppn", "perhost":
		r.RanksPerHost, err = o.count()
	case "pernode":
		r.RanksPerHost = 1
	case "H", "host", "hosts":
		r.Hosts = o.value()
	case "f", "hostfile", "machinefile", "machine", "default-hostfile", "orte_default_hostfile", "prte_default_hostfile":
		r.Hostfile = o.value()
	case "wd", "wdir":
		r.Dir = o.value()
	case "output-filename":
		r.OutputDir = o.value()
	case "timestamp-output", "prepend-timestamp":
		r.Timestamps = true
	default:
		if listed(standInOptions, o.name) {
			r.Ineffective = append(r.Ineffective, o.words[0])
		} else if !listed(impliedOptions, o.name) {
			r.Rest = append(r.Rest, o.words...)
		}
	}
	if slices.Contains(o.words, ":") {
		return errors.New(`":" would start a second program, and gorun runs one; let a script choose by $RANK`)
	}
	return err
}

func (o option) count() (int, error) {
	n, err := strconv.Atoi(o.value())
	if err != nil || n < 1 {
		return 0, fmt.Errorf("%s needs a number of ranks, not %q", o.words[0], o.value())
	}
	return n, nil
}

// TakeRemoteShell takes out of a user's options for mpirun those that choose its
// remote shell or add arguments to it. gorun is that shell, so they belong to
// gorun's own logins. The command is nil if there were none.
func TakeRemoteShell(args []string) (rest, command []string, err error) {
	var program, extra string
	for _, o := range splitOptions(args) {
		switch o.name {
		case "plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent", "launcher-exec", "bootstrap-exec":
			program = o.value()
		case "plm_rsh_args", "plm_ssh_args", "bootstrap-exec-args":
			extra = o.value()
		default:
			rest = append(rest, o.words...)
		}
	}
	command, err = System{Environ: os.Environ()}.remoteShell(program, extra)
	return rest, command, err
}
