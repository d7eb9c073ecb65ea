package health

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// wantTroubles takes each trouble's text, with a "!" in front if it is the hardware's.
func wantTroubles(t *testing.T, what string, troubles []outcome.Trouble, want ...string) {
	t.Helper()
	var got []string
	for _, trouble := range troubles {
		if trouble.Hardware {
			trouble.What = "!" + trouble.What
		}
		got = append(got, trouble.What)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestACheckThatFailsQuotesItsLastLines(t *testing.T) {
	host := Host{Dir: t.TempDir(), Run: func(ctx context.Context, dir string, _ []string, args ...string) (string, error) {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Dir = dir
		printed, err := command.CombinedOutput()
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if err != nil {
			err = errors.New("failed")
		}
		return string(printed), err
	}}
	for check, want := range map[Check]string{
		{"echo fine", time.Minute}:           "<nil>",
		{"false", time.Minute}:               "the health check failed, and printed nothing",
		{"seq 12; false", time.Minute}:       "the health check failed. It printed:\n  | " + strings.Join(strings.Fields("3 4 5 6 7 8 9 10 11 12"), "\n  | "),
		{"exec sleep 600", time.Millisecond}: "the health check did not end within 1ms (--health-timeout), and printed nothing",
	} {
		if got := fmt.Sprint(host.Check(check)); got != want {
			t.Errorf("%s: got %q, want %q", check.Command, got, want)
		}
	}
}

func TestOnlyWhatHappenedToTheJobsGPUsCounts(t *testing.T) {
	const (
		counts = "0, GPU-aaaa, 0\n1, GPU-bbbb, 2\n2, GPU-cccc, [N/A]\n"
		broken = "GPU 1 has had uncorrectable ECC errors (2)"
		lost   = "Unable to determine the device handle for GPU0000:A0:00.0: Unknown Error"
		// Other drivers name a lost GPU in these ways.
		byNumber = "Unable to determine the device handle for GPU3: Unknown Error"
		byBoth   = "Unable to determine the device handle for GPU3: 0000:A0:00.0: Unknown Error"
		list     = "GPU 0: NVIDIA A100 (UUID: GPU-aaaa)\n  MIG 3g.20gb     Device  0: (UUID: MIG-x)\n" +
			"GPU 1: NVIDIA A100 (UUID: GPU-bbbb)\n  MIG 3g.20gb     Device  0: (UUID: MIG-y)\n"
	)
	had := func(count int) *baseline { return &baseline{ecc: map[string]int{"GPU-bbbb": count}} }
	for name, c := range map[string]struct {
		printed string
		chosen  []string
		own     addresses
		before  *baseline
		want    []string
	}{
		"outside a job":        {counts, nil, nil, nil, []string{"!" + broken}},
		"a rise":               {counts, []string{"GPU-bb"}, nil, had(1), []string{"!" + broken}},
		"an old count":         {counts, nil, nil, had(2), nil},
		"no earlier count":     {counts, nil, nil, &baseline{}, []string{broken + ", perhaps before this job"}},
		"other GPUs":           {counts, []string{"0", "2"}, nil, had(0), nil},
		"no GPU":               {counts, []string{""}, nil, had(0), nil},
		"a MIG instance":       {counts, parentsOf([]string{"MIG-y"}, list), nil, had(0), []string{"!" + broken}},
		"another instance":     {counts, parentsOf([]string{"MIG-x"}, list), nil, had(0), nil},
		"a lost GPU":           {lost, nil, addresses{"0000:a0:00.0"}, nil, []string{"!nvidia-smi has lost a GPU: " + lost}},
		"another's lost GPU":   {lost, nil, addresses{"0000:a1:00.0"}, nil, nil},
		"lost, by number":      {byNumber + "\n" + counts, []string{"0", "3"}, nil, had(2), []string{"!nvidia-smi has lost a GPU: " + byNumber}},
		"another's, by number": {byNumber + "\n" + counts, []string{"0", "GPU-cc"}, nil, had(2), nil},
		"lost, by both":        {byBoth, nil, addresses{"0000:a0:00.0"}, nil, []string{"!nvidia-smi has lost a GPU: " + byBoth}},
		"another's, by both":   {byBoth, nil, addresses{"0000:a1:00.0"}, nil, nil},
		"a reset": {"0, GPU-aaaa, [GPU requires reset]\n1, GPU-bbbb, [GPU requires reset]\n", []string{"1"}, nil, had(0),
			[]string{"!nvidia-smi says of GPU 1: [GPU requires reset]"}},
	} {
		wantTroubles(t, name, (&smi{chosen: c.chosen}).faults(c.printed, c.own, c.before), c.want...)
	}
}

func TestTheDriversRecoveryAction(t *testing.T) {
	const says = "the driver's recovery action for GPU 0 is "
	clean := &baseline{recoveriesRead: true}
	draining := &baseline{recoveriesRead: true, recoveries: []row{{"0", "GPU-aaaa", "Drain and Reset"}}}
	for _, c := range []struct {
		printed string
		before  *baseline
		want    []string
	}{
		{"0, GPU-aaaa, None\n1, GPU-bbbb, Reset\n", clean, nil},
		{"0, GPU-aaaa, [N/A]\n", clean, nil},
		{`Field "gpu_recovery_action" is not a valid field to query.`, clean, nil},
		{"0, GPU-aaaa, Reboot\n", &baseline{}, []string{"!" + says + "Reboot"}},
		{"0, GPU-aaaa, Drain P2P\n", clean, []string{"!" + says + "Drain P2P"}},
		{"0, GPU-aaaa, Drain and Reset\n", draining, []string{says + "Drain and Reset"}},
		{"0, GPU-aaaa, Reset\n", draining, []string{"!" + says + "Reset"}},
	} {
		s := &smi{chosen: []string{"0"}, host: Host{Run: func(_ context.Context, _ string, _ []string, args ...string) (string, error) {
			return map[string]string{eccQuery: "0, GPU-aaaa, 0\n", recoveryQuery: c.printed}[args[1]], nil
		}}}
		wantTroubles(t, c.printed, s.troubles(t.Context(), false, nil, c.before), c.want...)
	}
}

// unkillable runs a program that prints a line, and then neither ends nor closes its output.
type unkillable struct {
	agent.Processes
	t       *testing.T
	printed string
}

func (u unkillable) Start(spec proctree.Spec, _ func(proctree.Status)) (int, error) {
	held, err := unix.Dup(int(spec.Files[1].Fd()))
	if err == nil {
		u.t.Cleanup(func() { _ = unix.Close(held) })
		_, err = unix.Write(held, []byte(u.printed))
	}
	return 0, err
}

func (unkillable) Signal(int, unix.Signal) {}

func TestAnSMIThatCannotBeKilledStillTellsWhatItPrinted(t *testing.T) {
	const lost = "Unable to determine the device handle for GPU1: Unknown Error"
	run := RunIn(func() (agent.Processes, error) { return unkillable{t: t, printed: lost + "\n"}, nil })
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	wantTroubles(t, "troubles", (&smi{host: Host{Run: run}}).troubles(ctx, true, nil, nil),
		"!nvidia-smi has lost a GPU: "+lost, "nvidia-smi did not answer within 7.5s")
}

func TestAProbeThatBlocksCostsOnlyItsOwnFindings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan []outcome.Trouble)
		defer close(release)
		got := runProbes(time.Second, probe{"the driver", func() []outcome.Trouble { return <-release }},
			probe{"a disk", func() []outcome.Trouble { return []outcome.Trouble{{What: "full"}} }})
		wantTroubles(t, "probes", got, "the driver did not answer within 1s", "full")
	})
}

func TestHoldersOfAGPU(t *testing.T) {
	gpus := map[string]string{"GPU-aaaa": "0"}
	holders, dying := readHolders("GPU-bbbb, 7, 10, other\nGPU-aaaa, 8, 30, nvidia-cuda-mps-server\n", gpus)
	if holders != nil || dying {
		t.Errorf("another GPU's process and the MPS server gave %v, %v", holders, dying)
	}
	const gone = 1 << 30 // above the kernel's limit
	for pid, wantDying := range map[int]bool{os.Getpid(): false, gone: true} {
		holders, dying := readHolders(fmt.Sprintf("GPU-aaaa, %d, 7000, a, b\n", pid), gpus)
		wantTroubles(t, "holders", holders, fmt.Sprintf("process %d (a, b) holds 7000 MiB of GPU 0", pid))
		if dying != wantDying {
			t.Errorf("process %d: dying is %v", pid, dying)
		}
	}
}

func TestAPortThatIsDown(t *testing.T) {
	ports := func(layer string, states ...string) []port {
		root := fstest.MapFS{}
		for i, state := range states {
			dir := fmt.Sprintf("sys/class/infiniband/mlx5_%d/ports/1/", i)
			root[dir+"state"] = &fstest.MapFile{Data: []byte(state + "\n")}
			root[dir+"link_layer"] = &fstest.MapFile{Data: []byte(layer + "\n")}
		}
		return readPorts(root)
	}
	const up, down = "4: ACTIVE", "1: DOWN"
	before := ports("InfiniBand", up, up)
	wantTroubles(t, "a spare port", portTroubles(ports("InfiniBand", up, down), nil, nil))
	wantTroubles(t, "unused RoCE", portTroubles(ports("Ethernet", down), nil, nil))
	wantTroubles(t, "the only port", portTroubles(ports("InfiniBand", "2: INIT"), nil, nil), "the InfiniBand port mlx5_0:1 is down (state INIT)")
	wantTroubles(t, "during the job", portTroubles(ports("InfiniBand", up, down), before, nil), "!the InfiniBand port mlx5_1:1 went down while the ranks ran")
	wantTroubles(t, "RoCE during the job", portTroubles(ports("Ethernet", down), before, nil), "!the RDMA port mlx5_0:1 went down while the ranks ran")
	for _, variable := range []string{"NCCL_IB_HCA==mlx5_0,mlx5_10", "NCCL_IB_HCA=^mlx5_1:1", "NCCL_IB_DISABLE=1"} {
		wantTroubles(t, variable, portTroubles(ports("InfiniBand", up, down), before, []string{variable}))
	}
	counted := func(state string, sent, drops int64) []port { return []port{{"mlx5_0:1", state, true, sent, drops}} }
	wantTroubles(t, "no traffic", portTroubles(counted("DOWN", 90, 1), counted("ACTIVE", 0, 0), nil))
	wantTroubles(t, "a drop", portTroubles(counted("ACTIVE", 1<<30, 4), counted("ACTIVE", 0, 3), nil),
		"!the InfiniBand port mlx5_0:1 went down and came back while the ranks ran")
}

func TestXidsInTheKernelsLog(t *testing.T) {
	// Like /dev/kmsg, a datagram socket gives one record for each read.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err == nil {
		err = unix.SetNonblock(ends[0], true)
	}
	if err != nil {
		t.Fatal(err)
	}
	watch := &Watch{log: ends[0]}
	defer watch.Close()
	defer func() { _ = unix.Close(ends[1]) }()
	const (
		programs = "Xid (PCI:0000:a0:00): 13, Graphics Exception"
		hardware = "Xid (PCI:0000:a0:00): 79, GPU has fallen off the bus"
	)
	for _, text := range []string{"eth0: link up", "NVRM: Xid (PCI:0000:a1:00): 48, another job's", "NVRM: " + programs, "NVRM: " + programs + " again", "NVRM: " + hardware + "."} {
		if _, err := unix.Write(ends[1], []byte("4,1,1,-;"+text+"\n")); err != nil {
			t.Fatal(err)
		}
	}
	wantTroubles(t, "Xids", watch.gpuFaults(addresses{"0000:a0:00.0"}), "the GPU driver logged "+programs, "!the GPU driver logged "+hardware)
	wantTroubles(t, "no readable log", (&Watch{log: -1}).gpuFaults(nil))
}
