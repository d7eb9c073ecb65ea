package site

import (
	"context"
	"runtime"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// Topic is what a Question is about.
type Topic int

// Each topic but the last three is the method of mpidetect.System of that name.
const (
	Inspect Topic = iota
	Detect
	Match
	Leftovers
	Configured
	// Find calls lookup.Program, and Stamp calls Fingerprint.
	Find
	Stamp
	// Count asks how many GPUs and CPUs the Request would have.
	Count
)

// Question is something that planning must know of the ranks' software. It is plain
// data, so that a host can answer where the launcher's machine lacks that software.
// The fields after System are the arguments, of which each topic takes some.
type Question struct {
	Topic  Topic
	System mpidetect.System

	Name         string
	Words, Paths []string
	Family       mpidetect.Family
	Mpirun       *mpidetect.Mpirun
	Library      *mpidetect.Library
	Request      *Request
}

// Answer holds the results of a Question's topic.
type Answer struct {
	Program    mpidetect.Program
	Mpirun     *mpidetect.Mpirun
	Words      []string
	Path       string
	Stamp      uint32
	GPUs, CPUs int
	Error      string
}

// Answer looks at this machine, where the agent was started with the login variables.
func (q Question) Answer(ctx context.Context, login []string) (a Answer) {
	switch s := q.System; q.Topic {
	case Inspect:
		a.Program = s.Inspect(q.Words)
	case Detect:
		var err error
		a.Mpirun, err = s.Detect(ctx, q.Name)
		if err != nil {
			a.Error = err.Error()
		}
	case Match:
		a.Mpirun = s.Match(ctx, q.Library, q.Mpirun)
	case Leftovers:
		a.Words = s.Leftovers(q.Mpirun, q.Library)
	case Configured:
		a.Words = s.Configured(q.Family, q.Words, q.Paths...)
	case Find:
		a.Path = lookup.Program(s.Environ, s.Dir, q.Name)
	case Stamp:
		a.Stamp = Fingerprint(q.Name)
	case Count:
		h := &Host{Request: *q.Request}
		h.env = h.jobEnv(login)
		env := h.inherited().List()
		a.GPUs, a.CPUs = len(hostinfo.GPUs(env)), runtime.NumCPU()
		if a.GPUs == 0 && len(h.Command) > 0 && cmdline.IsPython(h.Command[0]) {
			a.GPUs = hostinfo.OtherAccelerators(lookup.Program(env, h.Dir, h.Command[0]), env)
		}
	}
	return a
}
