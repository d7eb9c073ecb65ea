package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/launcher"
	"github.com/gorun/gorun/test/cluster"
)

func TestAnotherLaunchersFlagGetsGorunsWay(t *testing.T) {
	for line, want := range map[string]string{
		"--master_addr a":        "-x MASTER_ADDR=a",
		"--node_rank=1":          "run gorun once",
		"--rdzv_endpoint a:1":    "link gorun to the name torchrun",
		"--chdir 'my runs'":      "write --wdir 'my runs'",
		"--rankfile 'a b'":       `write --mpi-args "--rankfile 'a b'"`,
		"--venv_script 'my env'": `write --setup "source 'my env'"`,
		"-t 30":                  "--timeout",
		"--standalone -H a,b":    "a job of one host",
		"--rdzv-backend etcd":    "leave it out",
		"--include a@b:0,2":      "-H a,b",
		"--num_gpus 8":           "--nproc-per-node 8",
		"--num_processes 4":      "-np 4",
		"--config_file a.yaml":   "Accelerate's file",
		"-ppn 1":                 "--nproc-per-node 1",
		"-prepend-rank":          "--prefix",
		"-iface ib0":             "--network-interface ib0",
		"-host a,b":              "write -H a,b",
		"-host a":                "write -H a",
		"--host a,b":             "write -H a,b",
		"--hostfile a:2,b:2":     "write -H a:2,b:2",
		"-machinefile f":         "--hostfile f",
		"-genv TOKEN secret":     "-x NAME=VALUE",
		"--mca btl self":         "--mpi-args '--mca NAME VALUE'",
		"--mpi=pmix":             "--srun-args --mpi=pmix",
		"-N2":                    "--nnodes 2",
		"-n8":                    "-np 8",
		"--ntasks-per-node=4":    "--nproc-per-node 4",
		"--gres=gpu:4":           "sbatch",
		"--max_restarts 1":       "did you mean --max-restarts?",
		"--hostfile-of-tuesday":  "--help-all lists them",
	} {
		r := read(words(t, line+" --report r.json prog"))
		if said := messages(r); len(said) != 1 || !strings.Contains(said[0], want) || strings.Contains(said[0], "secret") || r.options.ReportFile == "" {
			t.Errorf("%s: want one message with %q, and the later flags read; got %q", line, want, said)
		}
	}
}

func TestHabitsNameOnlyFlagsThatExist(t *testing.T) {
	flags := newRequest(nil).table
	for _, h := range habits() {
		for _, name := range regexp.MustCompile(`(?:^| )(--?[a-zA-Z][a-z-]*)`).FindAllStringSubmatch(h.instead, -1) {
			if flags.named(name[1]) == nil {
				t.Errorf("%s: gorun has no %s", h.names, name[1])
			}
		}
	}
}

// The flags come from the launchers' own help texts.
func TestNoFlagOfAnotherLauncherGetsAWrongGuess(t *testing.T) {
	for _, help := range [][]string{
		{cluster.Program(t, "mpirun.openmpi"), "--allow-run-as-root", "--help", "all"},
		{cluster.Tool(t, "mpich5/bin/mpiexec"), "--help"},
		{cluster.SlurmProgram(t, "srun"), "--help"},
	} {
		cmd := exec.Command(help[0], help[1:]...)
		cmd.Env = append(os.Environ(), "SLURM_CONF="+writeFile(t, "slurm.conf", "ClusterName=c\nSlurmctldHost=localhost\n"))
		text, _ := cmd.CombinedOutput() // some exit with 1
		found := regexp.MustCompile(`(?m)(?:^ *|[|,/] ?)(--?[a-zA-Z][\w-]*)`).FindAllStringSubmatch(string(text), -1)
		if len(found) < 30 {
			t.Fatalf("%s lists few flags:\n%s", help[0], text)
		}
		for _, name := range found {
			r := newRequest(nil)
			r.parse([]string{name[1], "1", "prog"})
			said := strings.Join(messages(r), "\n")
			if _, guess, guessed := strings.Cut(said, "did you mean "); guessed && plainFlag(guess) != plainFlag(name[1])+"?" {
				t.Errorf("%s: %s", help[0], said)
			}
		}
	}
}

func TestTorchrunsFlagsFillOptions(t *testing.T) {
	type options = launcher.Options
	for line, want := range map[string]options{
		"--nproc_per_node=4 --nnodes 2":               {SlotsPerHost: 4, MinHosts: 2, MaxHosts: 2},
		"--nproc-per-node gpu --nnodes=1:4":           {SlotPerGPU: true, MinHosts: 1, MaxHosts: 4},
		"--standalone --nproc_per_node=2 --no_python": {SlotsPerHost: 2, MinHosts: 1, MaxHosts: 1},
		"--rdzv_backend c10d --rdzv_endpoint=localhost:0 --node_rank 0 --master_addr 127.0.0.1 --monitor-interval 5 --start-method fork": {},
		"--master_port=1234 --rdzv-id 7":              {Env: []string{"MASTER_PORT=1234", "TORCHELASTIC_RUN_ID=7"}},
		"--nproc cpu":                                 {SlotPerCPU: true},
		"-m --nproc-per-node auto":                    {Module: true, SlotPerGPU: true, SlotPerCPU: true},
		"--nproc-per-node auto --slots-per-host 2 -m": {Module: true, SlotsPerHost: 2},
	} {
		r := read(words(t, line+" prog"))
		want.Command = []string{"prog"}
		wantEqual(t, messages(r), nil)
		wantEqual(t, r.options, want)
	}
	for _, line := range []string{"--nnodes 0", "--nnodes 3:2", "--nnodes 1:2:3", "--nnodes 2:", "--nproc-per-node xpu", "--nproc-per-node 0"} {
		if said := messages(read(words(t, line+" prog"))); len(said) != 1 || !strings.Contains(said[0], "want a whole number from 1") {
			t.Errorf("%s: %q", line, said)
		}
	}
}

func TestHostListsThatMeanSomethingElseGetAHint(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("hosts", []byte("a slots=2\n"), 0o600))
	for line, want := range map[string]string{
		"-H hosts":               "warning: -H takes hosts for a host's name; to read the hosts from that file, write --hostfile hosts",
		"-H ./hosts":             "-H takes the hosts themselves; to read them from that file, write --hostfile ./hosts",
		"-np 2 -H a:2222,b:2222": "warning: a:2222 means 2222 slots; for an SSH port, write -p 2222, or port=2222 in a hostfile",
		"-np 2 -H a:22,b:22":     "warning: a:22 means 22 slots; for an SSH port, write -p 22, or port=22 in a hostfile",
		"-np 44 -H a:22,b:22":    "",
		"-host hosts":            "",
	} {
		wantEqual(t, strings.Join(messages(read(words(t, line+" prog"))), "\n"), want)
	}
}

func TestTimesAsPeopleWriteThem(t *testing.T) {
	const day, refused = 24 * time.Hour, -1
	for text, want := range map[string]time.Duration{
		"1d": day, "1.5d": 36 * time.Hour, "2d3h4m": 2*day + 184*time.Minute, "01:00:00": time.Hour, "100:02:03": 100*time.Hour + 123*time.Second,
		"2-00:00:01": 2*day + time.Second, "1-12": 36 * time.Hour, "1-00:30": day + 30*time.Minute, "1e-1": time.Second / 10, "0d": 0,
		"d": refused, "1d5": refused, "-1d": refused, "1d-1h": refused, "1h1d": refused, "999999d": refused, "1:60:00": refused, "1:2:3:4": refused,
		"30:00": refused, "1-": refused, ":": refused, "": refused,
	} {
		if got, err := parseDuration(text); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}
