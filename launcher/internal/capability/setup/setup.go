// Package setup runs the user's --setup command in a login shell, and finds out
// what that leaves behind: variables, a umask and limits. The ranks are then started
// with those, and never by the shell.
package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/fxamacker/cbor/v2"
	"mvdan.cc/sh/v3/syntax"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// Shell is one run of a set-up.
type Shell struct {
	Command, Dir string
	// Env is what the shell starts with. Firm are NAME=value entries that are set
	// again after its start-up files, for the command to see.
	Env  environ.Env
	Firm []string
	// Reporter is a command line that calls Report.
	Reporter []string
	// Flag is what errors call the command, if that is not --setup.
	Flag string
}

// Result is what a set-up left behind.
type Result struct {
	// Change is the difference from Shell.Env.
	Change environ.Change
	Umask  int
	Limits []Limit
}

// The shell's descriptors beside the standard ones.
const (
	// outputFD takes the command's output, apart from that of the start-up files.
	outputFD = 8
	// reportFD is out of the range that scripts use, and that bash closes at a login.
	reportFD = 40
)

var errNotReached = errors.New("never ran, as the login shell")

// Run returns when the shell has exited. What the command started in the background
// goes on. The command's output goes to output, and an error ends with the last of it.
func (s Shell) Run(ctx context.Context, tree agent.Processes, output *tail.Pipe) (Result, error) {
	// Most start-up files, and so "conda init", serve only an interactive shell. Some
	// replace one with another shell, which then knows nothing of the command.
	result, err := s.try(ctx, tree, output, "-l", "-i")
	if errors.Is(err, errNotReached) {
		result, err = s.try(ctx, tree, output, "-l")
	}
	if err != nil {
		return result, fmt.Errorf("%s %w", cmp.Or(s.Flag, doing), err)
	}
	left := environ.From(result.Change.Set)
	left.Take(s.Env, "_", "SHLVL", "PWD", "OLDPWD", "PS1") // they are the shell's own
	for name, value := range s.Env {
		if _, kept := left[name]; !kept && !syntax.ValidName(name) {
			left[name] = value // some shells drop a variable that they cannot name
		}
	}
	if path := left["PATH"]; path != s.Env["PATH"] && path != "" {
		left["PATH"] = withoutRepeats(path)
	}
	result.Change = environ.Diff(s.Env, left)
	return result, nil
}

func (s Shell) try(ctx context.Context, tree agent.Processes, output *tail.Pipe, options ...string) (Result, error) {
	shell, startUp := s.program(), tail.NewPipe()
	files := make([]*os.File, reportFD+1)
	var report *os.File
	var errs [4]error
	files[0], errs[0] = os.Open(os.DevNull)
	files[1], errs[1] = startUp.Open()
	files[outputFD], errs[2] = output.Open()
	report, files[reportFD], errs[3] = os.Pipe()
	defer func() { _ = report.Close() }()
	files[2] = files[1]

	exits := make(chan proctree.Status, 1)
	pid, err := 0, errors.Join(errs[:]...)
	if err == nil {
		pid, err = tree.Start(proctree.Spec{
			Path: shell, Args: append(append([]string{shell}, options...), "-c", `eval "$`+scriptVariable+`"`),
			Env: append(s.Env.List(), scriptVariable+"="+s.script(shell)), Dir: s.Dir, Files: files,
		}, func(status proctree.Status) { exits <- status })
	}
	for _, f := range files {
		_ = f.Close() // the shell has its own copies
	}
	if err != nil {
		return Result{}, fmt.Errorf("cannot start %s: %w", shell, err)
	}
	reported := make(chan *Result, 1)
	go func() { reported <- readReport(report) }()
	var status proctree.Status
	select {
	case status = <-exits:
	case <-ctx.Done():
		tree.Signal(-pid, syscall.SIGKILL)
		return Result{}, fmt.Errorf("was cut short: %w", context.Cause(ctx))
	}
	if status.Code == 0 {
		// A report has been written by now, but a daemon may keep the pipe open.
		_ = report.SetReadDeadline(time.Now().Add(tail.DrainTime))
		if result := <-reported; result != nil {
			return *result, nil
		}
	}
	how, words := outcome.Exited(status.Code, status.Signal), output.LastWords()
	switch {
	case !output.Heard(): // the script begins with an empty line
		return Result{}, fmt.Errorf("%w %s %s in its start-up files%s", errNotReached, shell, how, startUp.LastWords())
	case status.Code == 0:
		return Result{}, errors.New("replaced its shell, so gorun could not read the environment; leave exec out" + words)
	}
	return Result{}, errors.New(how + strings.TrimSuffix(words, "\n  | logout"))
}

func readReport(pipe *os.File) *Result {
	var result Result
	mode, _ := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode() // the options are valid
	if mode.NewDecoder(pipe).Decode(&result) != nil {
		return nil
	}
	return &result
}

// Report sends Run the variables, the umask and the limits of the shell that started this process.
func Report() error {
	result := Result{Change: environ.Change{Set: os.Environ()}, Umask: syscall.Umask(0), Limits: limitsOf(os.Getppid())}
	return cbor.NewEncoder(os.NewFile(reportFD, "the report")).Encode(result)
}

// Adopt gives this process the umask and the limits, for its children to inherit.
func (r Result) Adopt() {
	syscall.Umask(r.Umask)
	for _, limit := range r.Limits {
		limit.adopt()
	}
}

// Limit is one of those that ulimit sets.
type Limit struct {
	Resource   int
	Soft, Hard uint64
}
