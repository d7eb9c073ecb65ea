package launcher

import (
	"context"
	"errors"

	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/mpidetect"
)

// software is where planning looks at the ranks' programs: on this machine, or on a
// host that has the job's set-up or container. Planning must open none of the ranks'
// files by another way.
type software struct {
	mpidetect.System
	// elsewhere, if set, sends each question to a host, and returns its answer.
	elsewhere func(site.Question) site.Answer
}

func (s software) ask(ctx context.Context, q site.Question) site.Answer {
	q.System = s.System
	if s.elsewhere != nil {
		return s.elsewhere(q)
	}
	return q.Answer(ctx, nil)
}

// read is for the questions that only read files, and so cannot be cut short.
func (s software) read(q site.Question) site.Answer { return s.ask(context.Background(), q) }

func (s software) Inspect(argv []string) mpidetect.Program {
	return s.read(site.Question{Topic: site.Inspect, Words: argv}).Program
}

func (s software) Detect(ctx context.Context, mpirun string) (*mpidetect.Mpirun, error) {
	a := s.ask(ctx, site.Question{Topic: site.Detect, Name: mpirun})
	if a.Mpirun == nil {
		return nil, errors.New(a.Error)
	}
	return a.Mpirun, nil
}

func (s software) Match(ctx context.Context, library *mpidetect.Library, onPath *mpidetect.Mpirun) *mpidetect.Mpirun {
	return s.ask(ctx, site.Question{Topic: site.Match, Library: library, Mpirun: onPath}).Mpirun
}

func (s software) Leftovers(m *mpidetect.Mpirun, library *mpidetect.Library) []string {
	return s.read(site.Question{Topic: site.Leftovers, Mpirun: m, Library: library}).Words
}

func (s software) Configured(family mpidetect.Family, options []string, installed ...string) []string {
	return s.read(site.Question{Topic: site.Configured, Family: family, Words: options, Paths: installed}).Words
}

// find returns the program that a rank would run by that name, or "".
func (s software) find(name string) string {
	return s.read(site.Question{Topic: site.Find, Name: name}).Path
}

func (s software) fingerprint(path string) uint32 {
	return s.read(site.Question{Topic: site.Stamp, Name: path}).Stamp
}
