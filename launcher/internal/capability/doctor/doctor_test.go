package doctor

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func healthy(hosts int) Job {
	job := Job{Command: []string{"python", "train.py"}, Dir: "/data", Backend: "built-in", Reason: "--gloo was given"}
	for i := 1; i <= hosts; i++ {
		address := fmt.Sprint("10.0.0.", i)
		job.Hosts = append(job.Hosts, Host{
			Name: fmt.Sprintf("gpu%02d", i), Ranks: 2, Clock: &Clock{},
			Login:   Login{Via: "built-in ssh", User: "ml", Address: address, Port: 22},
			Network: NewNetwork("", netprobe.Choice{Interface: "ib0", Address: address}, nil),
			Facts: &hostinfo.Facts{
				System:  hostinfo.System{Arch: "x86_64", CPUs: 64, CPUModel: "Intel(R) Xeon(R) Gold 6338", Kernel: "Linux 5.14.0", Libc: "glibc 2.34"},
				Limits:  hostinfo.Limits{OpenFiles: 4096, LockedMemory: hostinfo.Unlimited, ShmSize: 64 << 30, ShmFree: 60 << 30, RDMA: true},
				GPUs:    hostinfo.GPUSet{Devices: []string{"0", "1"}, Model: "NVIDIA A100", Driver: "550.54"},
				Program: &hostinfo.File{Path: "/env/bin/python", SHA256: "0123456789"},
				Script:  &hostinfo.File{Path: "/data/train.py", SHA256: "abcdef0123"},
				Python:  &hostinfo.Python{Path: "/env/bin/python", Version: "3.11.9", Packages: map[string]string{"torch": "2.1.0"}},
				Horovod: "0.28.1 (PyTorch, MPI, Gloo)",
				MPI: hostinfo.MPI{Mpirun: "/env/bin/mpirun", Family: "MPICH", Version: "4.2",
					Library: "libmpi.so.12", LibraryFamily: "MPICH", LibraryPath: "/env/lib/libmpi.so.12", Needed: true},
			},
		})
	}
	return job
}

func table(t *testing.T, job Job, style Style) string {
	t.Helper()
	var b strings.Builder
	if err := Diagnose(job).WriteTable(&b, style); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

// Each case spoils the first of three hosts, which must be the only one blamed.
func TestDiagnose(t *testing.T) {
	for _, c := range []struct {
		want  string
		spoil func(*Job, *Host)
	}{
		{"", func(*Job, *Host) {}},
		{"", func(_ *Job, h *Host) { h.System.Kernel = "Linux 6.1" }},
		{"warning processor", func(_ *Job, h *Host) { h.System.Arch = "aarch64" }},
		{"warning clock", func(_ *Job, h *Host) { h.Clock = &Clock{-90, 0.1} }},
		{"", func(_ *Job, h *Host) { h.Clock = &Clock{3, 2.5} }},
		{"error login", func(_ *Job, h *Host) { h.Facts, h.Login.Error, h.Login.Remedy = nil, "refused", "Start sshd." }},
		{"error directory", func(_ *Job, h *Host) {
			h.DirProblems, h.Horovod = []hostinfo.Problem{{What: "gone", Remedy: "Mount it."}}, ""
		}},
		{"error script", func(_ *Job, h *Host) { h.Script.SHA256 = "stale" }},
		{"error script", func(j *Job, h *Host) { j.Hosts, j.OwnScript, h.Script.SHA256 = j.Hosts[:2], h.Script.SHA256, "stale" }},
		{"warning script", func(j *Job, _ *Host) { j.Hosts, j.OwnScript = j.Hosts[:1], "edited" }},
		{"", func(_ *Job, h *Host) { h.Program.SHA256 = "another build of the interpreter" }},
		{"error program", func(j *Job, h *Host) { compiled(j, "./solver"); h.Program.SHA256 = "stale" }},
		{"warning program", func(j *Job, h *Host) { compiled(j, "hostname"); h.Program.SHA256 = "newer" }},
		{"warning processor", func(j *Job, h *Host) { compiled(j, "./solver"); h.Program.SHA256, h.System.Arch = "its own", "ppc64le" }},
		{"warning python", func(_ *Job, h *Host) { h.Python.Packages["torch"] = "2.4.0" }},
		{"warning horovod", func(_ *Job, h *Host) { h.Horovod = "" }},
		{"warning mpi", func(_ *Job, h *Host) { h.MPI.Version = "3.3" }},
		{"error mpi", func(j *Job, h *Host) { j.Mpirun, h.MPI.Version = "/env/bin/mpirun", "3.3" }},
		{"error mpi", func(_ *Job, h *Host) { h.MPI.LibraryPath = "" }},
		{"", func(_ *Job, h *Host) { h.MPI.LibraryPath, h.MPI.Needed = "", false }},
		{"error mpi", func(_ *Job, h *Host) { h.MPI.LibraryFamily = "Intel MPI" }},
		{"warning mpi", func(_ *Job, h *Host) { h.MPI.Clashing = []string{"OPAL_PREFIX"} }},
		{"warning gpus", func(_ *Job, h *Host) { h.GPUs.Devices = nil }},
		{"warning gpus", func(_ *Job, h *Host) { h.WantedGPUs = []string{"1", "3"} }},
		{"", func(_ *Job, h *Host) { h.WantedGPUs = []string{"GPU-a", "GPU-b"} }},
		{"warning gpus", func(_ *Job, h *Host) { h.GPUs.Fault = "Driver/library version mismatch" }},
		{"error gpus", func(_ *Job, h *Host) {
			h.GPUProblems = []hostinfo.Problem{{What: "not ours", Remedy: "Choose others."}}
		}},
		{"", func(_ *Job, h *Host) { h.Rank = hostinfo.Rank{NCCL: "ib", NCCLFile: "/etc/nccl.conf", Threads: "32"} }},
		{"warning limits", func(_ *Job, h *Host) { h.Limits.OpenFiles = 256 }},
		{"warning limits", func(_ *Job, h *Host) { h.Limits.LockedMemory = 64 << 10 }},
		{"", func(_ *Job, h *Host) { h.Limits.LockedMemory, h.Limits.RDMA = 64<<10, false }},
		{"warning limits", func(_ *Job, h *Host) { h.Limits.ShmFree = 64 << 20 }},
	} {
		job := healthy(3)
		c.spoil(&job, &job.Hosts[0])
		report := Diagnose(job)
		var got []string
		for _, p := range report.problems {
			got = append(got, p.Level.String(), p.Check)
			if fmt.Sprint(p.Hosts) != "[gpu01]" || p.Remedy == "" {
				t.Errorf("want a remedy for gpu01 alone, got %+v", p)
			}
		}
		if strings.Join(got, " ") != c.want || report.OK() == strings.HasPrefix(c.want, "error") {
			t.Errorf("want %q, got:\n%s", c.want, table(t, job, Style{Width: 80}))
		}
	}
}

// compiled makes the job's command a program with no script.
func compiled(job *Job, name string) {
	job.Command = []string{name}
	for _, h := range job.Hosts {
		h.Script, h.Python = nil, nil
	}
}

func troubled(hosts int) Job {
	job := healthy(hosts)
	job.Hosts[0].Script.SHA256 = "5555555555"
	job.Hosts[1].System.Kernel, job.Hosts[1].Clock.Skew = "Linux 4.18.0", 312
	job.Hosts[2] = Host{Name: "gpu03", Login: Login{"built-in ssh", "ml", "10.0.0.3", 22, "connect", "connection refused", "Start sshd there."}}
	job.Network = &netprobe.Error{Remedy: "Open the firewall.", Faults: []netprobe.Fault{
		{From: []string{"gpu01"}, Hosts: []string{"gpu02"}, What: "gpu01 cannot reach gpu02", Details: []string{"gpu02 at 10.0.0.2 (ib0): no answer"}}}}
	job.Hosts[0].Network = NewNetwork("gpu01", netprobe.Choice{Interface: "ib0", Address: "10.0.0.1"}, job.Network)
	return job
}

func wantFile(t *testing.T, name, got string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(name, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(name)
	if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
		t.Errorf("%s (-want +got): %v\n%s", name, err, diff)
	}
}

func TestTable(t *testing.T) {
	plain := table(t, troubled(32), Style{Width: 80})
	wantFile(t, "testdata/table.txt", plain)

	coloured := table(t, troubled(32), Style{Width: 80, Colour: true})
	if coloured == plain || regexp.MustCompile("\x1b\\[\\d+m").ReplaceAllString(coloured, "") != plain {
		t.Errorf("colour must change nothing else:\n%s", coloured)
	}
}

func TestTableStaysSmallForManyUnlikeHosts(t *testing.T) {
	job := healthy(300)
	for i := range job.Hosts {
		job.Hosts[i].Name = fmt.Sprintf("ip-%x.compute.internal", i*7919)
		job.Hosts[i].Clock.Skew = float64(i * 10)
		job.Hosts[i].Login.Address = fmt.Sprintf("10.%d.%d.9", i%200, i)
	}
	got := table(t, job, Style{Width: 80})
	if regexp.MustCompile(`(?m)^.{81}`).MatchString(got) || strings.Count(got, "\n") > 80 {
		t.Errorf("too wide or too long:\n%s", got)
	}
}

func TestJSON(t *testing.T) {
	job := troubled(3)
	job.Refusal = errors.New("no mpirun fits")
	var b strings.Builder
	if err := Diagnose(job).WriteJSON(&b); err != nil || !json.Valid([]byte(b.String())) {
		t.Fatal(err, b.String())
	}
	wantFile(t, "testdata/report.json", b.String())
}

func TestNewClockLeavesOutTheTimeSpentGathering(t *testing.T) {
	asked := time.Unix(1000, 0)
	began := asked.Add(time.Minute + 100*time.Millisecond)
	facts := &hostinfo.Facts{Began: began.UnixNano(), Ended: began.Add(5 * time.Second).UnixNano()}
	if got := *NewClock(asked, asked.Add(5200*time.Millisecond), facts); got != (Clock{60, 0.1}) {
		t.Errorf("got %+v", got)
	}
}
