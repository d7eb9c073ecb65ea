package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// This file moves a job's options to the host of --coordinator, so that they mean
// there what they meant where they were typed.

// findCoordinator returns the job's host that [USER@]NAME stands for, with its user and port.
func findCoordinator(ctx context.Context, o Options, given string) (hostfile.Host, error) {
	user, name := "", given
	if at := strings.LastIndexByte(given, '@'); at > 0 {
		hosts, err := hostfile.ParseList(given)
		if err != nil {
			return hostfile.Host{}, fmt.Errorf("--coordinator: %w", err)
		}
		user, name = hosts[0].User, given[at+1:]
	}
	if o.discovers() {
		return hostfile.Host{Name: name, User: user}, nil
	}
	o.SlotPerGPU, o.SlotPerCPU, o.MaxHosts, o.Hosts = false, false, 0, slices.Clone(o.Hosts) // no host need be asked
	p := &planner{blueprint: blueprint{options: o}}
	defer p.close()
	if err := p.planHosts(ctx); err != nil || p.idle {
		return hostfile.Host{Name: "localhost"}, err
	}
	hosts := slices.Concat(p.spec.Hosts, p.spec.Apart)
	names := plan.Names(hosts)
	i := hostfile.Finder(names)(name)
	if i < 0 {
		return hostfile.Host{}, fmt.Errorf("--coordinator %s: that is not one of the job's hosts, %s", given, hostfile.Fold(names))
	}
	host := hosts[i]
	if user != "" && host.User != "" && user != host.User {
		return hostfile.Host{}, fmt.Errorf("--coordinator %s: the job logs in to %s as %s", given, host.Name, host.User)
	}
	return hostfile.Host{Name: host.Name, User: cmp.Or(host.User, user), Port: host.Port}, nil
}

// packFor replaces what has a meaning only on this machine, such as "localhost" or a bare -x NAME, so
// that the coordinator understands it. It refuses a tree that --sync could not send.
func (h *handover) packFor(ctx context.Context, coordinator hostfile.Host, p *planner) error {
	self, err := os.Hostname()
	if err != nil {
		return err
	}
	o := &h.Options
	o.Hosts, o.Env = slices.Clone(o.Hosts), slices.Clone(o.Env)
	for i, host := range o.Hosts {
		if slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, strings.ToLower(host.Name)) && p.onlyHere(host) {
			o.Hosts[i].Name = self
		}
	}
	own := environ.From(o.Environ)
	for i, name := range o.Env {
		if value, ok := own[name]; ok {
			o.Env[i] = name + "=" + value
		}
	}
	h.Coordinator, h.Umask = coordinator, syscall.Umask(0)
	syscall.Umask(h.Umask)
	h.Dir, _ = os.Getwd() // readOptions has seen that it is there, or is not needed
	config, err := p.syncConfig()
	if config == nil || err != nil {
		return err
	}
	h.Source = &record.Source{Machine: self, ID: "for-" + strings.ToLower(rand.Text()[:16]), Config: *config}
	_, err = snapshot.Scan(ctx, config)
	return err
}

// unpack makes this process like one that the user started here, from the same
// directory and environment.
func (h *handover) unpack() error {
	syscall.Umask(h.Umask)
	// The snapshot serves as the current directory, unless this machine has one of the user's path.
	if h.Source != nil {
		if err := os.Chdir(h.Options.Dir); err != nil {
			return launchError{fmt.Errorf("--sync: %w", err)}
		}
	}
	if err := os.Chdir(h.Dir); err != nil && !filepath.IsAbs(h.Options.Dir) {
		return launchError{fmt.Errorf("%w; start from a directory that it has too, or give --wdir in full", err)}
	}
	env, login := environ.From(h.Options.Environ), environ.From(os.Environ())
	ofLogin := []string{"PWD"}
	for _, name := range []string{"HOME", "TMPDIR"} {
		if _, err := os.Stat(env[name]); err != nil {
			ofLogin = append(ofLogin, name)
		}
	}
	if env["USER"] != "" && login["USER"] != "" && env["USER"] != login["USER"] {
		ofLogin = append(ofLogin, "HOME", "USER", "LOGNAME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
	}
	for _, name := range slices.Concat(env.Names(), login.Names()) {
		if environ.OfHost(name) || slices.Contains(ofLogin, name) {
			delete(env, name)
			if login[name] != "" {
				env[name] = login[name]
			}
		}
	}
	h.Options.Environ = env.List()
	os.Clearenv()
	for name, value := range env {
		_ = os.Setenv(name, value) // It fails only for a name that no program could use.
	}
	return nil
}
