package site

import (
	"github.com/gorun/gorun/launcher/internal/environ"
)

// Environ returns the job's variables on a host whose agent was started with login.
func (r Request) Environ(login []string) environ.Env { return (&Host{Request: r}).jobEnv(login) }

// unchanged leaves out of NAME=value entries the variables that the set-up or the image
// has decided. The entries come from before those, as a scheduler's stand-in does.
func (r Request) unchanged(entries []string) []string {
	if len(r.Change.Set)+len(r.Change.Unset) == 0 {
		return entries
	}
	env := environ.From(entries)
	env.Remove(r.Change.Names()...)
	return env.List()
}
