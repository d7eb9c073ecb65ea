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
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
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

func TestOnlyTheJobsGPUsCount(t *testing.T) {
	const (
		printed = "0, GPU-aaaa, 0\n1, GPU-bbbb, 2\n2, GPU-cccc, [N/A]\n"
		broken  = "!GPU 1 has had uncorrectable ECC errors (2)"
	)
	for variable, want := range map[string]struct {
		gpus     int
		troubles []string
	}{
		"OTHER=1":                     {3, []string{broken}},
		"CUDA_VISIBLE_DEVICES=0, 2":   {2, nil},
		"CUDA_VISIBLE_DEVICES=GPU-bb": {1, []string{broken}},
		"CUDA_VISIBLE_DEVICES=":       {0, nil},
	} {
		gpus, troubles := readGPUs(printed, []string{variable})
		if len(gpus) != want.gpus {
			t.Errorf("%s: got the GPUs %v, want %d", variable, gpus, want.gpus)
		}
		wantTroubles(t, variable, troubles, want.troubles...)
	}

	const lost = "Unable to determine the device handle for GPU0000:A0:00.0: Unknown Error"
	_, troubles := readGPUs(lost+"\n", nil)
	wantTroubles(t, "a lost GPU", troubles, "!nvidia-smi has lost a GPU: "+lost)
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
	before := activePorts(ports("InfiniBand", up, up))
	wantTroubles(t, "a spare port", portTroubles(ports("InfiniBand", up, down), nil))
	wantTroubles(t, "unused RoCE", portTroubles(ports("Ethernet", down), nil))
	wantTroubles(t, "the only port", portTroubles(ports("InfiniBand", "2: INIT"), nil), "the InfiniBand port mlx5_0:1 is down (state INIT)")
	wantTroubles(t, "during the job", portTroubles(ports("InfiniBand", up, down), before), "!the InfiniBand port mlx5_1:1 went down while the ranks ran")
	wantTroubles(t, "RoCE during the job", portTroubles(ports("Ethernet", down), before), "!the RDMA port mlx5_0:1 went down while the ranks ran")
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
	for _, text := range []string{"eth0: link up", "NVRM: " + programs, "NVRM: " + programs + " again", "NVRM: " + hardware + "."} {
		if _, err := unix.Write(ends[1], []byte("4,1,1,-;"+text+"\n")); err != nil {
			t.Fatal(err)
		}
	}
	wantTroubles(t, "Xids", watch.gpuFaults(), "the GPU driver logged "+programs, "!the GPU driver logged "+hardware)
	wantTroubles(t, "no readable log", (&Watch{log: -1}).gpuFaults())
}
