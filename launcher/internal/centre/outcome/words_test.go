package outcome

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/tail"
)

func TestAnErrorIsReadWhole(t *testing.T) {
	const (
		timeout = "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=BROADCAST) ran for 600020 milliseconds before timing out."
		ecc     = "CUDA error: uncorrectable ECC error encountered"
		closed  = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:4021"
	)
	abort := func(what string) string {
		stack := "Exception raised from run at ProcessGroupNCCL.cpp:1905 (most recent call first):\n" + strings.Repeat("frame #1: <unknown function> + 0x8609 (0x7f35 in /lib/libc10.so)\n", 20)
		return "terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  " + what + "\n" + stack + "\n" + stack +
			"Fatal Python error: Aborted\n\nCurrent thread 0x1 (most recent call first):\n" + strings.Repeat("  File \"train.py\", line 3 in step\n", 30)
	}
	raise := func(last string) string {
		return "[rank1]: Traceback (most recent call last):\n[rank1]:   File \"train.py\", line 9, in <module>\n[rank1]:     step()\n[rank1]: " + last + "\n"
	}
	summary := strings.Repeat("tracker: train_error 0.5\n", 60)
	for name, c := range map[string]struct {
		printed, quoted string
		status          int
		victim          bool
	}{
		"the watchdog's time-out":       {abort(timeout), timeout, 134, true},
		"after a download's retry":      {"urllib3: retrying\n" + abort(timeout), timeout, 134, true},
		"the watchdog's ECC error":      {abort(ecc + "\nCUDA kernel errors might be reported later.\nFor debugging\nCompile with"), ecc, 134, false},
		"aborted at another's time-out": {"[PG ID 0 PG GUID 0 Rank 1] Observed flight recorder dump signal from another rank via TCPStore.\n", "dump signal", 134, true},
		"an exit handler's output":      {raise("ValueError: label") + summary, "ValueError: label", 1, false},
		"a victim's exit handler":       {raise(closed) + summary, closed, 1, true},
		"a warning at exit":             {raise("ValueError: label") + "[rank1]:[W301 10:00:00.1 TCPStore.cpp:125] Connection reset by peer\n", "ValueError: label", 1, false},
		"an ignored exception":          {raise("ValueError: label") + summary + "Exception ignored in atexit callback\n" + raise("OSError: closed"), "ValueError: label", 1, false},
		"survived, and then killed":     {raise(closed) + summary, "train_error", 137, false},
		"survived, and then failed":     {raise(closed) + summary + "error: no such shard\n", "no such shard", 1, false},
	} {
		printed := tail.New()
		printed.Add(true, []byte(c.printed))
		r := Rank{ExitCode: &c.status, Words: ReadWords(printed.Stderr())}
		lines := r.Words.Stderr
		if r.Victim() != c.victim || len(lines) > 20 || !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, c.quoted) }) {
			t.Errorf("%s: victim is %v, with the lines\n%s", name, r.Victim(), strings.Join(lines, "\n"))
		}
	}
}

func TestWhichXidsNeedAReset(t *testing.T) {
	for text, want := range map[string]bool{
		"119, pid=9, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU4 GSP!": true,
		"146, TLW_RX/TLW_RX_PIPE0 Fatal XC0 i0 Link 00 (0x0000000a 0x00000004)":                    true,
		"154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)":                true,
		"13, pid='<unknown>', name=<unknown>, Graphics Exception: ESR 0x546fb0=0x11f000e":          false,
		"43, pid=79, name=pt_main_thread, Ch 00000008":                                             false,
		"79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.":                         true,
		"143, GPU initialization error":                                                            true,
		"149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 04":                                              true,
		"145, RLW_SRC_TRACK Nonfatal XC0 i0 Link 04":                                               false,
		"154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)":             true,
		"154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)":             false,
		"94, Contained: SM (0x1). RST: No, D-RST: No":                                              false,
		"31, pid=7, name=python, MMU Fault":                                                        false,
	} {
		if got := ReportsHardwareFault("Xid (PCI:0000:3b:00): " + text); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
