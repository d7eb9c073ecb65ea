package outcome

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/tail"
)

func raised(last string) string {
	return "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    step()\n" + last + "\n"
}

// wordsOf reads what a rank printed in turns, on stderr first.
func wordsOf(turns ...string) Words {
	printed := tail.New()
	for i, text := range turns {
		printed.Add(i%2 == 0, []byte(text))
	}
	return ReadStreams(printed.Stderr(), printed.Stdout())
}

func TestAnErrorIsReadFromEitherStream(t *testing.T) {
	const timeout = "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 4000ms for recv operation to complete"
	steps := strings.Repeat("step\n", 40)
	for name, c := range map[string]struct {
		turns  []string
		victim bool
		own    string
	}{
		"a logged time-out":            {[]string{"loading\n", steps + raised(timeout)}, true, ""},
		"and a complaint at exit":      {[]string{"", raised(timeout), "error: giving up\n"}, true, ""},
		"after a handled error":        {[]string{raised("KeyError: 1"), steps + raised(timeout)}, true, ""},
		"a printed broken connection":  {[]string{"", steps + "failed: Connection reset by peer\n"}, true, ""},
		"an error of its own":          {[]string{"", raised("KeyError: 1")}, false, "KeyError: 1"},
		"a retry that was survived":    {[]string{"", "upload: connection refused\nstep\n"}, false, ""},
		"a retry, and then a message":  {[]string{"", "upload: connection refused\n", "no such shard\n"}, false, ""},
		"stdout that arrived late":     {[]string{raised("KeyError: 1"), raised(timeout)}, false, "KeyError: 1"},
		"a crash after a logged error": {[]string{"", raised(reset), "Fatal Python error: Segmentation fault\n", "step\n"}, false, ""},
	} {
		r := Rank{ExitCode: new(1), Words: wordsOf(c.turns...)}
		if r.Victim() != c.victim || r.Words.OwnError() != c.own {
			t.Errorf("%s: victim is %v, and its own error %q", name, r.Victim(), r.Words.OwnError())
		}
	}
	if !wordsOf(raised(timeout), steps).MayBeHandled() || wordsOf(raised(timeout), "saving\n").MayBeHandled() {
		t.Error("only a time-out that many steps have followed may have been handled")
	}
}

func TestOnlyTheErrorThatARankDiedOfIsAHardwareFault(t *testing.T) {
	const ecc = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
	for printed, want := range map[string]bool{
		raised(ecc): true,
		ecc + "\nCUDA kernel errors might be reported later.\nFor debugging\nCompile with\n":                                                true,
		raised("RuntimeError: HIP error: uncorrectable ECC error encountered"):                                                              true,
		raised("XlaRuntimeError: INTERNAL: CUDA_ERROR_NVLINK_UNCORRECTABLE"):                                                                true,
		raised("pynvml.NVMLError_GpuIsLost: GPU is lost"):                                                                                   true,
		raised("DistBackendError: NCCL error\nncclUnhandledCudaError\nLast error:\nCuda failure 214 'uncorrectable ECC error encountered'"): true,
		raised(ecc) + "\nDuring handling of the above exception, another exception occurred:\n\n" + raised("OSError: closed"):               true,
		raised(ecc) + "Watchdog caught collective operation timeout\n  what():  collective operation timeout\n":                             true,

		"GPU 0 uncorrectable ECC errors: 0\nstep\n" + raised("KeyError: 1"):                          false,
		"preflight: no uncorrectable ECC error encountered\n":                                        false,
		"errors: cudaErrorECCUncorrectable=0\n":                                                      false,
		"double-bit ECC: 0, ecc_uncorrectable 0\n":                                                   false,
		"checking whether a GPU is lost or has fallen off the bus\n":                                 false,
		"last week: Xid 79\n":                                                                        false,
		"last run: " + ecc + "\n" + raised("KeyError: 1"):                                            false,
		"last run: " + ecc + "\nerror: no such shard\n":                                              false,
		raised("KeyError: 'ecc_uncorrectable'"):                                                      false,
		strings.Replace(raised("KeyError: 1"), "step()", "check('CUDA_ERROR_ECC_UNCORRECTABLE')", 1): false,
	} {
		for _, words := range []Words{wordsOf(printed), wordsOf("", printed)} {
			r := &Rank{Host: "a", Words: words}
			a := Attempt{Ranks: []*Rank{r}, Ending: &Ending{Kind: RankFailed, Host: "a", Rank: r}}
			if got := len(a.HardwareFaults()) > 0; got != want || strings.Contains(a.hint(), "hardware") != want {
				t.Errorf("got %v and the hint %q for\n%s", got, a.hint(), printed)
			}
		}
	}
}
