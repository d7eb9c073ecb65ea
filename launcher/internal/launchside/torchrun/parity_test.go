package torchrun

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gorun/gorun/test/cluster"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// option is one as torchrun's parser describes it.
type option struct {
	Names  []string
	Switch bool
}

type commandLine struct{ Args, Env []string }

// meaning is what a command line asks of either launcher.
type meaning struct {
	Command                                                       []string
	MinHosts, MaxHosts, Ranks, NodeRank, Port, MaxRestarts, Grace int
	Host, LocalAddr, RunID, Role, Signals, LogDir, Prefix         string
	Static, Virtual, Bound                                        bool
	Redirects, Tee                                                []Streams
	Shown                                                         []int
	Filters                                                       [2][]string
}

func meaningToGorun(line commandLine) (*meaning, error) {
	r, err := Parse(append([]string{"torchrun"}, line.Args...), line.Env)
	if err != nil {
		return nil, err
	}
	t, l := r.Rendezvous, r.Logs
	if len(t.RunID) == len(newRunID()) {
		t.RunID = "random"
	}
	return &meaning{
		Command: r.Command, MinHosts: t.MinHosts, MaxHosts: t.MaxHosts, Ranks: t.Ranks, NodeRank: t.NodeRank, Port: t.Port,
		MaxRestarts: r.MaxRestarts, Grace: int(r.Grace.Seconds()), Host: t.Host, LocalAddr: t.LocalAddr, RunID: t.RunID, Role: t.Role,
		Signals: r.Signals, LogDir: l.Dir, Prefix: l.Prefix, Static: t.Static, Virtual: r.VirtualLocalRank, Bound: r.Bind != "",
		Redirects: l.Redirects, Tee: l.Tee, Shown: slices.Sorted(slices.Values(l.Shown)), Filters: l.Filters,
	}, nil
}

// samples has values for every flag that takes one. Mixed lines use the first.
func samples() map[string][]string {
	return map[string][]string{
		"nnodes": {"2", "1", "2:4", "3:2", "0", "1:2:3", "x", " 2", ""}, "nproc-per-node": {"3", "cpu", "1_0", "+2", "many", "1.5", ""},
		"rdzv-backend": {"c10d", "static"}, "rdzv-id": {"job 1", "-5"}, "rdzv-conf": {"join_timeout=5, is_host=1", "", "a", "a=", "a=1,,b=2"},
		"rdzv-endpoint": {"a.b:123", "a", "[::1]:5", "10.0.0.1:29400", " a:1 ", "a:65536", "a:x", "a b:1", ""},
		"node-rank":     {"0", "x"}, "master-addr": {"n-1", "[fd00::1]"}, "master-port": {"1234", "70000", "x"}, "local-addr": {"b"},
		"max-restarts": {"3", "-1", "x"}, "shutdown-timeout": {"7", "0", "-1", "1.5"}, "signals-to-handle": {"SIGTERM,SIGUSR1"},
		"role": {"trainer", "", "-a b"}, "numa-binding": {"node", "exclusive", "x"}, "log-dir": {"logs", os.DevNull, ""},
		"redirects": {"3", "0:1,2:2", "4", "1,2", "a:1", ""}, "tee": {"1", "1:3", "0:3,9:1", "12"}, "log-line-prefix-template": {"${rank}> ", ""},
		"local-ranks-filter": {"1,0", "", "a", "0,"}, "duplicate-stdout-filters": {"a,b,,c", "a"}, "duplicate-stderr-filters": {"x"},
		"monitor-interval": {"5", "0.5", "x"}, "start-method": {"fork", "forkserver"}, "event-log-handler": {"null"}, "logs-specs": {"default", "x"},
	}
}

func commandLines(t *testing.T, options []option) (lines []commandLine) {
	add := func(env []string, args ...string) {
		lines = append(lines, commandLine{Args: args, Env: append([]string{"PYTHON_EXEC=py"}, env...)})
	}
	var good [][]string
	for _, o := range options {
		long := o.Names[slices.IndexFunc(o.Names, func(name string) bool { return strings.HasPrefix(name, "--") })]
		name, values := long[2:], samples()[long[2:]]
		if !slices.ContainsFunc(flags(), func(f flag) bool { return f.name == name && (f.arg == "") == o.Switch }) {
			t.Errorf("gorun lacks %s", long)
		}
		variable, words := flag{name: name}.variable()+"=", []string{long}
		switch {
		case name == "help", name == "print-completion":
			continue
		case o.Switch:
			values = []string{"1", "0", "true"}
		default:
			words = append(words, values[0])
		}
		good = append(good, words)
		for _, spelling := range o.Names {
			add(nil, slices.Concat([]string{spelling}, words[1:], []string{"s.py", "--role", "x"})...)
			add(nil, spelling+"="+values[0], "s.py")
			if len(spelling) == 2 {
				add(nil, spelling+values[0], "s.py")
			}
		}
		for n := 3; n < len(long); n += 2 {
			// argparse finds an abbreviation of both spellings of one flag ambiguous. gorun takes it.
			if !strings.Contains(name, "-") || strings.Contains(long[2:n], "-") {
				add(nil, slices.Concat([]string{long[:n]}, words[1:], []string{"s.py"})...)
			}
		}
		for _, value := range values {
			add([]string{variable + value}, "s.py")
			if !o.Switch {
				add(nil, long, value, "s.py")
				add(nil, "--nnodes=2", "--nproc-per-node=3", "--rdzv-backend=c10d", long, value, "s.py")
				add([]string{variable + values[0]}, "--nnodes=2", long, value, "s.py")
			}
		}
	}
	for _, line := range []string{"", "--", "-- s.py", "s.py -- a", "s.py a -- b", "-- s.py -- a", "-mt3 p", "-m -- p -m", "--nnodes", "--role --tee s.py",
		"--nope s.py", "-m --no-python p", "--run-path --no-python -m p", "--nnodes 2 --node-rank 1 s.py", "s.py --nnodes 2 -h", "- a"} {
		add(nil, strings.Fields(line)...)
	}
	add([]string{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=9", "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE=x"}, "s.py")
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var args []string
		for _, i := range random.Perm(len(good))[:6] {
			args = append(args, good[i]...)
		}
		// torchrun would wait in vain for the second host. gorun refuses at once.
		if !slices.Contains(args, "--standalone") || !slices.Contains(args, "--nnodes") {
			add(nil, append(args, "s.py", "")...)
		}
	}
	return lines
}

func TestCommandLinesMeanWhatTheyDoToTorchrun(t *testing.T) {
	script, err := filepath.Abs("testdata/oracle.py")
	check(t, err)
	oracle := exec.CommandContext(t.Context(), cluster.Tool(t, "torch/bin/python"), script)
	oracle.Dir = t.TempDir()
	oracle.Env, oracle.Stderr = []string{"HOME=" + oracle.Dir}, os.Stderr
	questions, err := oracle.StdinPipe()
	check(t, err)
	stdout, err := oracle.StdoutPipe()
	check(t, err)
	check(t, oracle.Start())
	answers := json.NewDecoder(stdout)

	var options []option
	check(t, answers.Decode(&options))
	lines := commandLines(t, options)
	check(t, json.NewEncoder(questions).Encode(lines))
	check(t, questions.Close())
	var wants []*meaning
	check(t, answers.Decode(&wants))
	check(t, oracle.Wait())

	accepted := 0
	for i, line := range lines {
		got, err := meaningToGorun(line)
		if diff := cmp.Diff(wants[i], got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q: %v (-torchrun +gorun):\n%s", line, err, diff)
		} else if got != nil {
			accepted++
		}
	}
	if accepted < len(lines)/2 {
		t.Errorf("both accept only %d of %d command lines", accepted, len(lines))
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	for line, want := range map[string]string{
		"--rdzv-backend etcd-v2":                             `--rdzv-backend: gorun cannot honour "etcd-v2"`,
		"PET_RDZV_BACKEND=etcd":                              `PET_RDZV_BACKEND: gorun cannot honour "etcd"`,
		"--rdzv-backend c10d --rdzv-conf store_type=file":    `store_type: gorun cannot honour "file"`,
		"--nproc-per-node xpu":                               `"xpu"`,
		"--numa-binding socket":                              `"socket"`,
		"--event-log-handler console":                        `"console"`,
		"--signals-to-handle SIGTERM,SIGALRM":                `"SIGALRM"`,
		"TORCHELASTIC_ENABLE_FILE_TIMER=1":                   "TORCHELASTIC_ENABLE_FILE_TIMER",
		"--standalone --nnodes 2":                            "a job of one host",
		"--nnodes 2 --node-rank 2":                           "--node-rank: want a whole number from 0 to 1",
		"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:0": "port 0",
	} {
		args, env := strings.Fields("torchrun "+line+" s.py"), []string(nil)
		if line[0] != '-' {
			args, env = []string{"torchrun", "s.py"}, []string{line}
		}
		if _, err := Parse(args, env); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", line, err, want)
		}
	}
}
