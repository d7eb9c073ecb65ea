package site

import (
	"github.com/gorun/gorun/launcher/internal/common/environ"
)

// Environ returns the job's variables on a host whose agent was started with login.
func (r Request) Environ(login []string) environ.Env { return (&Host{Request: r}).jobEnv(login) }

// unchanged leaves out of NAME=value entries the variables that the set-up or the image
// has decided. The entries are older than those decisions, as are the variables of a scheduler's
// stand-in.
func (r Request) unchanged(entries []string) []string {
	if len(r.Change.Set)+len(r.Change.Unset) == 0 {
		return entries
	}
	env := environ.From(entries)
	env.Remove(r.Change.Names()...)
	return env.List()
}

// AsLogin is like Environ, but keeps the host's own HOME, SHELL and user. It serves a shell or a
// container's runtime, whose files are in that home.
func (r Request) AsLogin(login []string) environ.Env {
	env, own := r.Environ(login), environ.From(login)
	for _, name := range []string{"HOME", "SHELL", "USER", "LOGNAME"} {
		if own[name] != "" {
			env[name] = own[name]
		}
	}
	env.Set(r.Set...)
	return env
}

// Installed is the job's environment on a host, after a set-up or in a container.
type Installed struct {
	Environ []string
	// Change is the difference from what it would otherwise be.
	Change environ.Change
}

// Install describes env as the job's environment.
func (r Request) Install(login []string, env environ.Env) Installed {
	r.Change = environ.Change{}
	env.Remove(r.Unset...)
	return Installed{env.List(), environ.Diff(r.Environ(login), env)}
}
