package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// A backend is one way to have gorun start ranks 0 and 1 on host a, and rank 2
// on host b. Every backend must pass testContract.
type backend struct {
	config  cluster.Config                         // but for its Hosts
	prepare func(t *testing.T, c *cluster.Cluster) // may be nil
	wrapper []string                               // words before "gorun", such as salloc's
	flags   []string                               // words after it
	env     []string
	// onA says that the wrapper runs gorun on a, whose ranks then share its login.
	onA bool
}

func TestBuiltinContract(t *testing.T) {
	testContract(t, backend{flags: []string{"--gloo", "-H", "a:2,b:1"}})
}

// testContract checks what ranks may count on, whatever starts them.
func testContract(t *testing.T, b backend) {
	t.Parallel()
	b.config.Hosts = []string{"a", "b"}
	for name, clause := range map[string]func(contract){
		"variables":        contract.variables,
		"arguments":        contract.arguments,
		"environment":      contract.environment,
		"standard input":   contract.stdin,
		"first failure":    contract.firstFailure,
		"signals":          contract.signals,
		"second interrupt": contract.secondInterrupt,
		"launcher killed":  contract.launcherKilled,
	} {
		t.Run(name, func(t *testing.T) {
			// Copying gorun takes longer than most clauses, so only one of them does that.
			config := b.config
			config.GorunEverywhere = config.GorunEverywhere || name != "variables"
			c := newClusterWith(t, config)
			if b.prepare != nil {
				b.prepare(t, c)
			}
			clause(contract{t, c, b})
			c.AssertClean()
		})
	}
}

type contract struct {
	t *testing.T
	c *cluster.Cluster
	b backend
}

// start runs gorun, with cmd.Args after the backend's flags.
func (k contract) start(cmd cluster.Cmd) *cluster.Process {
	cmd.Args = slices.Concat(k.b.wrapper, []string{"gorun"}, k.b.flags, cmd.Args)
	cmd.Env = slices.Concat(k.b.env, cmd.Env)
	return k.c.Head.Start(cmd)
}

func (k contract) puppets(args ...string) *cluster.Process {
	return k.start(cluster.Cmd{Args: args}).AwaitPuppets(3)
}

func (k contract) describe(cmd cluster.Cmd) []description {
	k.t.Helper()
	return descriptions(k.t, k.start(cmd).Wait(), 3)
}

func (k contract) variables() {
	ranks := k.describe(cluster.Cmd{Args: []string{describe}, Env: []string{"RANK=9", "HOROVOD_SIZE=9"}})
	port := ranks[0].env["MASTER_PORT"]
	if n, err := strconv.Atoi(port); err != nil || n < 1024 {
		k.t.Errorf("MASTER_PORT is %q", port)
	}
	for rank, want := range []struct {
		host                                     string
		node, local, localSize, cross, crossSize int
	}{
		{"a", 0, 0, 2, 0, 2},
		{"a", 0, 1, 2, 0, 1},
		{"b", 1, 0, 1, 1, 2},
	} {
		is := func(name string, value any) string { return fmt.Sprint(name+"=", value) }
		ranks[rank].wantEnv(k.t,
			is("HOROVOD_RANK", rank), is("RANK", rank),
			is("HOROVOD_SIZE", 3), is("WORLD_SIZE", 3),
			is("HOROVOD_LOCAL_RANK", want.local), is("LOCAL_RANK", want.local),
			is("HOROVOD_LOCAL_SIZE", want.localSize), is("LOCAL_WORLD_SIZE", want.localSize),
			is("HOROVOD_CROSS_RANK", want.cross), is("HOROVOD_CROSS_SIZE", want.crossSize),
			is("HOROVOD_HOSTNAME", want.host), is("GROUP_RANK", want.node), is("NODE_RANK", want.node),
			is("MASTER_ADDR", cmp.Or(k.c.Host("a").IBAddr, k.c.Host("a").Addr)), is("MASTER_PORT", port))
	}
}

func (k contract) arguments() {
	args := []string{
		"", " two  words ", "$HOME", "`touch ran`", "; touch ran", `it's "quoted" \`, "*", "~", "!1",
		"line\nbreak", "\xff\xfe", "naïve", ":", "--", "-np", "7", "--help", "A=b", strings.Repeat("long ", 5000),
	}
	const dir = cluster.Home + "/it's a $dir"
	k.c.Head.Sh(`mkdir "$1"`, dir)
	for _, rank := range k.describe(cluster.Cmd{Args: append([]string{describe}, args...), Dir: dir}) {
		wantEqual(k.t, "arguments", rank.args, args)
		wantEqual(k.t, "directory", rank.dir, dir)
	}
	wantEqual(k.t, "files that a shell made", k.c.Head.Sh("find . -name ran"), "")
}

func (k contract) environment() {
	forwarded := []string{
		"PLAIN=value", "EMPTY=", "ODD=a b,c;'\"$(id)\n=\xff", "dotted.name=1", "PYTHONPATH=/lib/a:/lib/b",
		"NCCL_SOCKET_IFNAME=^docker", "GLOO_SOCKET_IFNAME=eth0", "MASTER_PORT=23456",
	}
	ranks := k.describe(cluster.Cmd{
		Args: []string{"--wdir", "/tmp", "-x", "FLAG=1,2", "--unset", "GONE", "WORD=x y", describe},
		Env: append([]string{
			"GONE=1", "HOSTNAME=launcher's", "SSH_TTY=launcher's", "SSH_AUTH_SOCK=launcher's",
		}, forwarded...),
	})
	for _, rank := range ranks {
		rank.wantEnv(k.t, append([]string{"FLAG=1,2", "WORD=x y", "GONE", "PWD=/tmp"}, forwarded...)...)
		wantEqual(k.t, "directory", rank.dir, "/tmp")
		if k.b.config.Untidy {
			rank.wantEnv(k.t, "PATH="+cluster.UntidyVenv+"/bin:"+cluster.Path, "LD_LIBRARY_PATH="+cluster.UntidyLib,
				"HOME="+cluster.UntidyHome, "TMPDIR="+cluster.UntidyTmp)
		}
		for name, value := range rank.env {
			if value == "launcher's" && (!k.b.onA || rank.env["HOROVOD_HOSTNAME"] != "a") {
				k.t.Errorf("a rank has the launcher's %s", name)
			}
		}
	}
}

func (k contract) stdin() {
	input := strings.NewReader(strings.Repeat("0123456789", 100_000))
	r := k.start(cluster.Cmd{Args: []string{"wc", "-c"}, Stdin: input}).Wait().Want(0)
	wantRanks(k.t, r, "1000000", "0", "0")
}

func (k contract) firstFailure() {
	job := k.puppets(puppet, `trap "echo stopped; exit 3" TERM`)
	k.c.Tell("echo out of cheese >&2; exit 7", 2)
	r := job.Wait().Want(7)
	wantRanks(k.t, r, "ready\nstopped", "ready\nstopped", "ready")
	wantSummary(k.t, r, "first failure: rank 2 on b exited with status 7", "| out of cheese")
}

func (k contract) signals() {
	const secret = "correct-horse"
	job := k.start(cluster.Cmd{
		Args: []string{"--verbose", puppet, `for s in USR1 USR2; do trap "echo $s" $s; done; trap "echo TERM; exit" TERM`},
		Env:  []string{"TOKEN=" + secret},
	}).AwaitPuppets(3)
	// A running job is also the time to look at the process listing.
	if listing := fmt.Sprint(commandLines(k.c)); strings.Contains(listing, secret) {
		k.t.Errorf("a variable's value shows in %s", listing)
	}
	launcher := k.c.Launcher()
	launcher.Signal(syscall.SIGUSR1)
	job.AwaitCount(":USR1\n", 3)
	launcher.Signal(syscall.SIGUSR2)
	job.AwaitCount(":USR2\n", 3)
	launcher.Signal(syscall.SIGTERM)
	r := job.Wait().Want(killedBy(syscall.SIGTERM)).WantNo(secret)
	wantRanks(k.t, r, slices.Repeat([]string{"ready\nUSR1\nUSR2\nTERM"}, 3)...)
}

func (k contract) secondInterrupt() {
	job := k.puppets("--grace", "600", puppet, `trap "echo not now" TERM INT`)
	launcher := k.c.Launcher()
	launcher.Signal(syscall.SIGINT)
	job.AwaitCount(":not now\n", 3)
	k.c.Tell("echo still here", 0, 1, 2)
	job.AwaitCount(":still here\n", 3)
	// INTs in quick succession may be taken for one, so press until it works.
	k.c.Eventually("gorun to exit", func() bool {
		launcher.Signal(syscall.SIGINT)
		return !job.Running()
	})
	job.Wait().Want(killedBy(syscall.SIGINT))
}

func (k contract) launcherKilled() {
	job := k.puppets("--grace", "1", puppet, ignoreTerm)
	k.c.Launcher().Signal(syscall.SIGKILL)
	job.Wait()
}

func commandLines(c *cluster.Cluster) (lines [][]string) {
	for _, p := range c.Processes() {
		lines = append(lines, p.Args)
	}
	return lines
}
