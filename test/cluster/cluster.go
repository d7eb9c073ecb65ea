// Package cluster makes test hosts on one machine. Each is a set of Linux
// namespaces with its own name, address, processes, /tmp, /etc and sshd. They
// share a switch with no route out, and a home directory.
//
//	c := cluster.New(t, cluster.Config{Hosts: []string{"a", "b"}})
//	r := c.Gorun("-H", "a:2,b:2", "hostname").Want(0)
//
//	job := c.StartGorun("-H", "a,b", "sh", "-c", "echo up; sleep 600")
//	job.AwaitCount("up", 2)
//	c.Host("b").Crash()
//	job.Wait().Want(1)
//	c.AssertClean()
//
// Commands run as the ordinary user [User]. A method that cannot do its work
// fails the test. Programs that are not tests get their [T] from [Script].
//
// Every file lives in memory, and every process under an init that ends with
// the calling program, so nothing outlives that program, however it ends.
package cluster

import (
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// Names and places that are the same on every cluster.
const (
	User      = "tester" // runs the jobs, and may log in to every host
	OtherUser = "other"  // a second account, with no SSH key
	Home      = "/home/" + User
	Source    = "/srv/src"             // this repository, read-only
	Shared    = "/srv/shared"          // writable by all, even with private homes
	GorunPath = "/usr/local/bin/gorun" // that directory is each host's own
	Path      = "/usr/local/bin:/usr/bin:/bin"

	rootPath = "/usr/local/sbin:/usr/sbin:/sbin:" + Path
	hostsDir = "/srv/hosts" // the hosts' own directories, hidden from users
)

// Config describes a cluster. The zero value is a head node alone.
type Config struct {
	Hosts []string // the workers; the head node, named "head", comes besides

	GorunEverywhere bool // by default only the head has gorun
	NoGorun         bool // not even the head has it, and it is not built
	SystemMPI       bool // leave the machine's mpirun and mpiexec on PATH
	PrivateHomes    bool // each host has its own /home
	IPv6            bool // the hosts have IPv6 addresses instead of IPv4 ones

	// Untidy makes the cluster as awkward as real ones are; see untidy.go.
	Untidy bool
	// VenvBase is the Python whose packages an untidy cluster's venv has. By
	// default it is the system's.
	VenvBase string

	Shell           string // the user's login shell; /bin/bash by default
	SSHPort         int    // 22 by default
	SSHDConfig      string // lines of sshd_config that override the harness's
	UnknownHostKeys bool   // start without a known_hosts file

	// StockKeyExchange lets sshd offer all of its key exchanges, as a benchmark
	// should. Tests get curve25519 only, which costs a tenth of the CPU time.
	StockKeyExchange bool
}

// A Cluster is a head node and its workers.
type Cluster struct {
	Head    *Host
	Workers []*Host

	t        T
	config   Config
	fabric   *Host    // holds the bridges and the shared files
	lifeline *os.File // every init ends when this pipe is closed
	networks int
	active   bool // the user's commands on the head start in the untidy site's venv
}

// New starts a cluster, which ends with the test. Without root or sshd it
// reports them [Missing].
func New(t T, config Config) *Cluster {
	t.Helper()
	NeedRoot(t)
	Program(t, "ip")
	Program(t, "sshd")
	unignoreSignals()

	c := &Cluster{t: t, config: config}
	c.fabric = &Host{Name: "fabric", c: c}
	c.Head = &Host{Name: "head", c: c, number: 1}
	for i, name := range config.Hosts {
		c.Workers = append(c.Workers, &Host{Name: name, c: c, number: i + 2})
	}
	r, w, err := os.Pipe()
	c.check(err)
	c.lifeline = r
	t.Cleanup(func() {
		_, _ = w.Close(), r.Close()
		for _, h := range append(c.All(), c.fabric) {
			if h.ended != nil {
				<-h.ended
			}
		}
	})

	c.check(c.fabric.bootFabric())
	c.check(c.each((*Host).boot))
	subnet := "10.77.0.0/16"
	if config.IPv6 {
		subnet = "fd77::/64"
	}
	for h, addr := range c.connect("eth0", netip.MustParsePrefix(subnet), c.All()) {
		h.Addr = addr
	}
	c.check(c.each((*Host).writeEtc))
	c.check(c.setUpSSH())
	c.installGorun()
	if config.Untidy {
		c.makeUntidy()
	}
	t.Cleanup(c.reportRaces)
	return c
}

// Names returns n host names, n1 and up, for [Config.Hosts].
func Names(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("n", i+1)
	}
	return names
}

// All returns the head, then the workers.
func (c *Cluster) All() []*Host {
	return slices.Concat([]*Host{c.Head}, c.Workers)
}

// Host returns the host of that name.
func (c *Cluster) Host(name string) *Host {
	c.t.Helper()
	for _, h := range c.All() {
		if h.Name == name {
			return h
		}
	}
	c.t.Fatalf("the cluster has no host %q", name)
	return nil
}

// Gorun runs gorun on the head, to its end.
func (c *Cluster) Gorun(args ...string) Result {
	c.t.Helper()
	return c.StartGorun(args...).Wait()
}

// StartGorun starts gorun on the head.
func (c *Cluster) StartGorun(args ...string) *Process {
	c.t.Helper()
	return c.Head.Start(Cmd{Args: append([]string{"gorun"}, args...)})
}

func (c *Cluster) installGorun() {
	c.t.Helper()
	if c.config.NoGorun {
		return
	}
	binary, err := gorunBinary()
	c.check(err)
	// One copy, linked into each host's directory, keeps 200 hosts small.
	installed := func(h *Host) string {
		return c.fabric.Path(filepath.Join(hostsDir, h.Name, "bin", "gorun"))
	}
	c.check(writeFile(installed(c.Head), binary, 0o755))
	if c.config.GorunEverywhere {
		for _, h := range c.Workers {
			c.check(os.Link(installed(c.Head), installed(h)))
		}
	}
}

func (c *Cluster) each(f func(*Host) error) error {
	var g errgroup.Group
	g.SetLimit(4 * runtime.NumCPU())
	for _, h := range c.All() {
		g.Go(func() error {
			if err := f(h); err != nil {
				return fmt.Errorf("host %s: %w", h.Name, err)
			}
			return nil
		})
	}
	return g.Wait()
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("cluster: %v", err)
	}
}

// unignoreSignals keeps a test run under nohup, or in a script's background,
// from handing ignored signals down. A caught signal is reset by exec.
func unignoreSignals() {
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
}
