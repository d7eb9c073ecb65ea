package sshconfig

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// askWait bounds one "ssh -G", which may run the user's "Match exec" commands.
const askWait = 20 * time.Second

// defaults stand in for the output of "ssh -G" where there is no ssh.
const defaults = `identityfile ~/.ssh/id_ed25519
identityfile ~/.ssh/id_ecdsa
identityfile ~/.ssh/id_rsa
userknownhostsfile ~/.ssh/known_hosts ~/.ssh/known_hosts2
globalknownhostsfile /etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2
kexalgorithms mlkem768x25519-sha256,curve25519-sha256,ecdh-sha2-nistp256,ecdh-sha2-nistp384,ecdh-sha2-nistp521,diffie-hellman-group16-sha512,diffie-hellman-group14-sha256
`

// Resolver looks hosts up. It keeps nothing between runs, so it is never stale,
// and is safe for concurrent use.
type Resolver struct {
	ssh     string
	environ []string
	share   bool
	account func() account
	running chan struct{} // limits the ssh processes

	first   sync.Once
	outline *outline // nil if every host must be asked about

	// answers are by host, and classes by the outline's class.
	answers, classes lazy.Map[Target, answer]
}

// account is the local side of the tokens in ssh_config's paths.
type account struct{ name, home, host string }

// answer is the result of one "ssh -G".
type answer struct {
	asked   string
	options options
	log     string
	failure string
}

// NewResolver returns a Resolver that runs the program ssh, or uses OpenSSH's
// defaults if that is empty. With share, one answer serves all the hosts that
// ssh_config cannot tell apart.
func NewResolver(ssh string, environ []string, share bool) *Resolver {
	r := &Resolver{
		ssh: ssh, environ: environ, share: share,
		running: make(chan struct{}, 2*runtime.GOMAXPROCS(0)),
	}
	r.account = sync.OnceValue(func() account {
		me := account{name: cmp.Or(r.getenv("USER"), r.getenv("LOGNAME")), home: r.getenv("HOME")}
		me.host, _ = os.Hostname()
		// ssh takes "~" from the password database, whatever $HOME says. The
		// lookup fails for users that only LDAP knows.
		if u, err := user.Current(); err == nil {
			me.name = u.Username
			if ssh != "" || me.home == "" {
				me.home = u.HomeDir
			}
		}
		return me
	})
	return r
}

// LocalUser returns the name of the user who runs gorun.
func (r *Resolver) LocalUser() string { return r.account().name }

func (r *Resolver) getenv(name string) string { return lookup.Value(r.environ, name) }

// Lookup returns t's settings. If ssh cannot give them, Unsupported says so.
// It fails only when ctx ends.
func (r *Resolver) Lookup(ctx context.Context, t Target) (*Settings, error) {
	found := make(chan answer, 1)
	go func() { found <- r.find(t) }() // others may be waiting for the same answer
	select {
	case a := <-found:
		s := r.settings(t, a.options)
		s.Unsupported = cmp.Or(a.failure, s.Unsupported)
		s.LacksAcceptNew = a.failure != "" // an ssh before 6.8 has no -G
		var major, minor int
		_, version, _ := strings.Cut(a.log, "OpenSSH_")
		if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil {
			s.LacksAcceptNew = major < 7 || major == 7 && minor < 6
		}
		return s, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (r *Resolver) find(t Target) answer {
	if r.ssh == "" {
		o := parseOptions(defaults)
		if t.IdentityFile != "" {
			delete(o, "identityfile")
		}
		return answer{options: o}
	}
	own := func() answer { return r.answers.Get(t, func() answer { return r.ask(t) }) }
	r.first.Do(func() {
		if r.share {
			r.outline = readOutline(own().log)
		}
		if r.outline != nil {
			r.classes.Get(r.outline.class(t), own)
		}
	})
	if r.outline != nil {
		if a := r.classes.Get(r.outline.class(t), own); r.outline.general(a) {
			a.options = maps.Clone(a.options)
			delete(a.options, "hostname")
			return a
		}
	}
	return own()
}

func (r *Resolver) ask(t Target) answer {
	r.running <- struct{}{}
	defer func() { <-r.running }()
	ctx, cancel := context.WithTimeout(context.Background(), askWait)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, r.ssh, append([]string{"-G", "-v", "-T"}, t.Args()...)...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = r.environ, &stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // no terminal to prompt on
	stdout, err := cmd.Output()
	a := answer{asked: t.Name, options: parseOptions(string(stdout)), log: stderr.String()}
	if err != nil || a.options["hostname"] == nil {
		a.failure = "ssh -G gave no settings"
		for line := range strings.Lines(a.log) {
			if !strings.HasPrefix(line, "debug") && !strings.HasPrefix(line, "OpenSSH_") {
				a.failure += " (" + strings.TrimSpace(line) + ")"
				break
			}
		}
		a.options, a.log = nil, ""
	}
	return a
}
