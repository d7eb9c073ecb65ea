package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[V any](t *testing.T, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(launcher.Options{}, "Environ")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(args []string, environ ...string) *request {
	r := newRequest(environ)
	r.parse(args)
	r.finish()
	return r
}

func words(t *testing.T, line string) []string {
	t.Helper()
	args, err := splitWords(line)
	check(t, err)
	return args
}

// messages returns a request's errors and then its warnings.
func messages(r *request) []string {
	var all []string
	for _, err := range r.problems.WrappedErrors() {
		all = append(all, err.Error())
	}
	for _, warning := range r.warnings {
		all = append(all, "warning: "+warning)
	}
	return all
}

func TestFlagsFillOptions(t *testing.T) {
	type options = launcher.Options
	for _, c := range []struct {
		line, environ string
		want          options
	}{
		{line: "-np 010 -H a:2,u@b --exclude n[1-2] --exclude x", want: options{NumProc: 10, Exclude: []string{"n1", "n2", "x"},
			Hosts: []hostfile.Host{{Name: "a", Slots: 2}, {Name: "b", User: "u", Slots: 1}}}},
		{line: "--slots-per-host 2 --slots-per-host gpu --gpus 1,3 --bind numa --tf-config",
			want: options{SlotPerGPU: true, GPUs: []string{"1", "3"}, Bind: "numa", TFConfig: true}},
		{line: "-x 'A=1, 2' -xB=3 -x=C --unset D --wdir /w E= F==",
			want: options{Env: []string{"A=1, 2", "B=3", "C", "E=", "F=="}, Unset: []string{"D"}, Dir: "/w"}},
		{line: "-x HOROVOD_CYCLE_TIME=7 --cycle-time-ms 3 --tcp",
			want: options{TCP: true, Env: []string{"HOROVOD_CYCLE_TIME=3.0", "NCCL_IB_DISABLE=1", "HOROVOD_CYCLE_TIME=7"}}},
		{line: "--timeout 1h30m --stall-timeout 0.5 --host-timeout 90 --grace 2s --max-restarts 3",
			want: options{Timeout: 90 * time.Minute, StallTimeout: time.Second / 2, HostTimeout: 90 * time.Second, Grace: 2 * time.Second, MaxRestarts: 3}},
		{line: "--grace 0 --timeout 0", want: options{Grace: -1}},
		{line: "--prefix ''", want: options{Prefix: new("")}},
		{line: "--prefix '{host}: '", want: options{Prefix: new("{host}: ")}},
		{line: "--prefix job1:", want: options{Prefix: new("job1:")}},
		{line: "--prefix=sh --show-ranks 0,8-15 --report r.json", want: options{Prefix: new("sh"), ShowRanks: "0,8-15", ReportFile: "r.json"}},
		{line: "--srun --srun-args --exclusive --mpirun /m --ssh-client system --agent-path /g",
			want: options{Backend: launcher.Srun, SrunArgs: []string{"--exclusive"}, Mpirun: "/m", SSHClient: "system", AgentPath: "/g"}},
		{line: "--max-rest 1 --wd /w", want: options{MaxRestarts: 1, Dir: "/w"}},
		{line: "--min-np 1 --reset-limit 0 --blacklist-cooldown-range 10 2m", environ: "HOROVOD_ELASTIC_TIMEOUT=5",
			want: options{Elastic: &launcher.ElasticOptions{MinProc: 1, ResetLimit: new(0), Timeout: 5 * time.Second, CooldownMin: 10 * time.Second, CooldownMax: 2 * time.Minute}}},
		{line: "--host-discovery-script 'cat hosts'", want: options{Elastic: &launcher.ElasticOptions{DiscoveryCommand: "cat hosts"}}},
		{environ: "HOROVOD_START_TIMEOUT=7", want: options{StartTimeout: 7 * time.Second}},
		{line: "--start-timeout 3", environ: "HOROVOD_START_TIMEOUT=junk", want: options{StartTimeout: 3 * time.Second}},
		{line: "--rsh 'a \"b c\"'", want: options{RemoteShell: []string{"a", "b c"}}},
		{line: "--ssh-client auto", want: options{SSHClient: "auto"}},
	} {
		t.Run(c.line+c.environ, func(t *testing.T) {
			r := read(append(words(t, c.line), "prog"), c.environ)
			c.want.Command = []string{"prog"}
			wantEqual(t, messages(r), nil)
			wantEqual(t, r.options, c.want)
		})
	}
}

func TestFlagsEndAtTheProgram(t *testing.T) {
	for _, c := range []struct {
		line, command string
		doctor        bool
	}{
		{line: "-np 2 prog -np 3 --help -- '' A=1", command: "prog -np 3 --help -- '' A=1"},
		{line: "-np 2 -- -odd --", command: "-odd --"},
		{line: "-- A=1 ./b=c", command: "./b=c"},
		{line: "-np 2 help", command: "help"},
		{line: "-np 2 doctor", command: "doctor"},
		{line: "-- doctor --json", command: "doctor --json"},
		{line: "doctor --json -H a", doctor: true},
		{line: "doctor doctor", command: "doctor", doctor: true},
	} {
		r := read(words(t, c.line))
		check(t, r.err())
		wantEqual(t, r.options.Command, words(t, c.command))
		wantEqual(t, r.doctor, c.doctor)
	}
}

func TestBadFlagsAreExplained(t *testing.T) {
	for line, want := range map[string]string{
		"":                           "no program to run; try gorun -np 2 python train.py, or gorun --help",
		"--hostflie h p":             "unknown flag --hostflie; did you mean -hostfile?",
		"--np 2 p":                   "--np is another launcher's flag; write -np 2",
		"-np4 p":                     "unknown flag -np4; did you mean -np?",
		"--dry_run p":                "unknown flag --dry_run; did you mean --dry-run?",
		"--qqq=secret p":             "unknown flag --qqq; gorun --help-all lists them",
		"--ssh=2 p":                  "--ssh is ambiguous: it could be --ssh-port, --ssh-identity-file",
		"-np":                        "--num-proc needs a value: --num-proc N",
		"-H --verbose p":             "--hosts needs a value: --hosts LIST",
		"--mpi-args --tcp p":         "--mpi-args needs a value: --mpi-args OPTIONS",
		"--verbose=1 p":              "--verbose takes no value",
		"-np 0 -p 70000 p":           "--num-proc: want 1 or more, not 0\n--ssh-port: want at most 65535, not 70000",
		"-np 99999999999999999999 p": "--num-proc: want at most 2147483647, not 99999999999999999999",
		"-np python train.py":        `--num-proc: want a whole number, not "python"`,
		"--timeout 1:30 p":           "--timeout: 1:30 is minutes and seconds to Slurm, and hours and minutes to LSF; write 00:1:30 or 1:30:00",
		"--grace -1 p":               `--grace: want seconds or a duration such as 90s or 1h30m, not "-1"`,
		"--timeout 1e30 p":           `--timeout: want seconds or a duration such as 90s or 1h30m, not "1e30"`,
		"--host-timeout 0 p":         "--host-timeout: want a time above 0",
		"--cycle-time-ms nan p":      "--cycle-time-ms: want a finite number",
		"--bind socket p":            `--bind: want cores or numa, not "socket"`,
		"--slots-per-host 0 p":       `--slots-per-host: want a whole number from 1, or gpu, not "0"`,
		"--mpi-args \"-x 'a\" p":     "--mpi-args: a quote is not closed, or a backslash comes last",
		"-x 'A B=secret' p":          `-x: "A B" is not a variable's name`,
		"--unset A=secret p":         "--unset: want a variable's name, without a value",
		"A=1 -np 2 p":                "put -np and other flags before the NAME=value words",
		"--gloo --srun p":            "--gloo and --srun exclude each other",
		"-H a:1 b:1 p":               "put a comma between hosts, and no space: -H a:1,b:1",
		"-H a:1, b:1 , c:2 -np 2 p":  "put a comma between hosts, and no space: -H a:1,b:1,c:2",
		"--json p":                   "--json belongs to gorun doctor; --report FILE describes a job in JSON",
		"doctor --dry-run":           "gorun doctor takes neither --dry-run nor --check-build",
		"--blacklist-cooldown-range 0 10 --min-np 1 p":   "--blacklist-cooldown-range: want 1 <= MIN <= MAX <= 3600 seconds, not 0 and 10",
		"--blacklist-cooldown-range 1 3601 --min-np 1 p": "--blacklist-cooldown-range: want 1 <= MIN <= MAX <= 3600 seconds, not 1 and 3601",
		"--max-np 4 p":            "warning: --max-np has no effect without --min-np or --host-discovery-script",
		"--autotune-log-file f p": "warning: --autotune-log-file has no effect without --autotune",
		"-H '' p":                 "warning: ignoring the empty value of --hosts or --hostfile",
		"-H a doctor":             "warning: running a program named doctor; to check hosts, put that word first",
	} {
		t.Run(line, func(t *testing.T) {
			wantEqual(t, strings.Join(messages(read(words(t, line))), "\n"), want)
		})
	}
}

func TestReportIsFoundAfterABadFlag(t *testing.T) {
	for _, bad := range []string{"-np x", "--hostflie h", "-H a:1 b:1", "--qqq"} {
		r := read(words(t, bad+" --report r.json prog --report not-ours"))
		wantEqual(t, len(messages(r)), 1)
		wantEqual(t, r.options.ReportFile, "r.json")
	}
}

// Whatever is typed, the command is the untouched tail of it, and each secret
// lies inside a word.
func FuzzArguments(f *testing.F) {
	f.Add("-np=4\n-p22\n-xA=1\n--blacklist\n1\n2\n-H\na:1\nb:1\n--\nB=2\nprog\n-h")
	f.Add("doctor\n--prefix\n-\n-=\n--=\n-x")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, "\n")
		r := newRequest(nil)
		r.parse(args)
		if tail := args[len(args)-len(r.options.Command):]; !slices.Equal(tail, r.options.Command) {
			t.Errorf("command %q", r.options.Command)
		}
		for _, s := range r.secrets {
			if word := args[len(args)-1-s.wordsAfter]; s.length > 0 && word[len(word)-s.length-1] != '=' {
				t.Errorf("the last %d bytes of %q are no value", s.length, word)
			}
		}
	})
}
