package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

const (
	// maxSkew is where timestamps in different hosts' logs begin to mislead.
	maxSkew = time.Second
	// minShm is well above the 64 MiB that Docker gives by default.
	minShm = 512 << 20
	// minOpenFiles is the usual default. Gloo also takes a socket to every peer
	// in each of its contexts, of which a job has a few.
	minOpenFiles, filesPerRank = 1024, 4
)

// checks are those made after the login, in the table's order.
var checks = []struct {
	name    string
	examine func(*exam)
}{
	{"processor", checkProcessor}, {"system", checkSystem}, {"clock", checkClock}, {"network", checkNetwork},
	{"directory", checkDirectory}, {"program", checkProgram}, {"script", checkScript}, {"libraries", checkLibraries},
	{"python", checkPython}, {"horovod", checkHorovod}, {"mpi", checkMPI}, {"gpus", checkGPUs}, {"ranks", checkRanks}, {"limits", checkLimits},
	{"health", checkHealth}, {"bandwidth", checkBandwidth},
}

func checkLogin(e *exam) {
	for _, h := range e.hosts {
		login := h.Login
		var port, step string
		if login.Port != 0 {
			port = "port " + strconv.Itoa(login.Port)
		}
		if h.loginFailed() {
			step = strings.TrimSuffix("failed at "+login.Step, " at ")
			e.flag(h, failure, login.Error, login.Remedy)
		}
		e.cells[h].text = list(step, login.Via, labelled("user ", login.User), port)
		if login.Address != h.Name {
			e.cells[h].address = login.Address
		}
	}
}

func checkProcessor(e *exam) {
	tidy := strings.NewReplacer("(R)", "", "(TM)", "", " Processor", "", " CPU", "", ", altivec supported", "")
	e.show(func(h *Host) string {
		return list(h.System.Arch, counted(h.System.CPUs, "CPU"), tidy.Replace(h.System.CPUModel))
	})
	compare(e.hosts, func(h *Host) string { return h.System.Arch }, func(h, model *Host, others string) {
		e.flag(h, warning, fmt.Sprintf("the processor is %s, but %s on %s", h.System.Arch, model.System.Arch, others),
			"Give each kind of host its own build of the program, at the same path.")
	})
}

func checkSystem(e *exam) {
	e.show(func(h *Host) string { return list(h.System.Kernel, h.System.Libc) })
}

// Clock says how far a host's clock is ahead of the launcher's, in seconds.
type Clock struct {
	Skew        float64 `json:"skew_seconds"`
	Uncertainty float64 `json:"uncertainty_seconds"`
}

// NewClock compares the clocks as NTP does, from the times when the launcher
// asked for facts and got them.
func NewClock(asked, answered time.Time, facts *hostinfo.Facts) *Clock {
	travel := max(0, answered.Sub(asked)-time.Duration(facts.Ended-facts.Began)) / 2
	skew := time.Unix(0, facts.Began).Sub(asked) - travel
	return &Clock{skew.Round(time.Millisecond).Seconds(), travel.Round(time.Millisecond).Seconds()}
}

func checkClock(e *exam) {
	for _, h := range e.hosts {
		off := time.Duration(math.Abs(h.Clock.Skew) * float64(time.Second))
		if off.Seconds()-h.Clock.Uncertainty <= maxSkew.Seconds() {
			e.cells[h].text = "in step with this machine"
			continue
		}
		way := " ahead of"
		if h.Clock.Skew < 0 {
			way = " behind"
		}
		e.cells[h].text = off.Round(time.Second).String() + way + " this machine"
		e.flag(h, warning, "the clock is "+e.cells[h].text, "Run chrony or another NTP client on every host.")
	}
}

func faultsOf(err error) []netprobe.Fault {
	if failed, ok := errors.AsType[*netprobe.Error](err); ok {
		return failed.Faults
	}
	return nil
}

func checkNetwork(e *exam) {
	unreachedBy := map[string][]string{}
	if failed, ok := errors.AsType[*netprobe.Error](e.job.Network); ok {
		for _, fault := range failed.Faults {
			e.problems = append(e.problems, problem{failure, e.name, fault.Hosts, fault.Text(), strings.ReplaceAll(failed.Remedy, "\n", " ")})
			for _, name := range fault.Hosts {
				unreachedBy[name] = fault.From
			}
		}
	} else if e.job.Network != nil {
		e.problems = append(e.problems, problem{failure, e.name, []string{}, e.job.Network.Error(), "Run gorun doctor again."})
	}
	for _, h := range e.hosts {
		c := e.cells[h]
		from, unreached := unreachedBy[h.Name]
		switch {
		case h.Network == nil, e.job.Network != nil && len(faultsOf(e.job.Network)) == 0: // as when a host drops during the probe
			c.text = "not tested"
		case unreached && len(from) == 0:
			c.text, c.level = "no interface to use", failure
		case unreached:
			*c = cell{"not reached by " + hostfile.Fold(from) + " on " + h.Network.Interface, h.Network.Address, failure}
		case len(e.hosts) == 1 || e.job.Network != nil && len(faultsOf(e.job.Network)[0].From) == 0:
			*c = cell{text: h.Network.Interface, address: h.Network.Address}
		default:
			*c = cell{text: "reached by the others on " + h.Network.Interface, address: h.Network.Address}
		}
	}
}

func checkGPUs(e *exam) {
	anywhere := slices.ContainsFunc(e.hosts, func(h *Host) bool { return len(h.GPUs.Devices) > 0 })
	for _, h := range e.hosts {
		gpus := h.GPUs
		e.cells[h].text = "none"
		if n := len(gpus.Devices); n > 0 {
			e.cells[h].text = list(counted(n, "GPU"), gpus.Model, labelled("driver ", gpus.Driver))
		}
		// A device that is named by UUID on either side cannot be looked up.
		absent := slices.DeleteFunc(slices.Clone(h.WantedGPUs), func(id string) bool {
			return slices.Contains(gpus.Devices, id) || len(gpus.Devices) > 0 && strings.Contains(id+gpus.Devices[0], "-")
		})
		switch usable := cmp.Or(len(h.WantedGPUs), len(gpus.Devices)); {
		case len(h.GPUProblems) > 0:
			e.fail(h, h.GPUProblems)
		case gpus.Fault != "":
			e.flag(h, warning, "nvidia-smi says: "+gpus.Fault, "Reload the driver or reboot the host, or leave it out with --exclude.")
		case len(absent) > 0:
			e.flag(h, warning, "the job asks for GPU "+strings.Join(absent, ",")+", which is not there", "Correct gpus= in the hostfile, or --gpus.")
		case anywhere && h.Ranks > usable:
			e.flag(h, warning, fmt.Sprintf("%s would have %s", counted(h.Ranks, "rank"), counted(usable, "GPU")),
				"For one rank on each GPU, use --slots-per-host gpu.")
		}
	}
}

// checkRanks shows what a host's first rank would start with.
func checkRanks(e *exam) {
	for _, h := range e.hosts {
		rank, cpus := h.Rank, ""
		if rank.CPUs != nil {
			cpus = "bound to " + counted(len(rank.CPUs), "CPU")
		}
		e.cells[h].text = list(labelled("NCCL on ", rank.NCCL)+labelled(" from ", rank.NCCLFile), labelled("OMP_NUM_THREADS=", rank.Threads), cpus)
		e.fail(h, rank.Problems)
		for _, text := range rank.Warnings {
			e.flag(h, warning, text, "")
		}
	}
}

func checkLimits(e *exam) {
	ranks := 0
	for _, h := range e.job.Hosts {
		ranks += h.Ranks
	}
	files := int64(max(minOpenFiles, filesPerRank*ranks))
	below := func(limit, need int64) bool { return limit != hostinfo.Unlimited && limit < need }
	for _, h := range e.hosts {
		l := h.Limits
		open := strconv.FormatInt(l.OpenFiles, 10)
		if l.OpenFiles == hostinfo.Unlimited {
			open = "unlimited"
		}
		e.cells[h].text = list("open files "+open, "locked "+size(l.LockedMemory), "/dev/shm "+size(l.ShmSize))
		if below(l.OpenFiles, files) {
			e.flag(h, warning, "a rank may open only "+open+" files",
				fmt.Sprintf("Raise nofile to %d or more in /etc/security/limits.conf.", files))
		}
		if l.RDMA && l.LockedMemory != hostinfo.Unlimited {
			e.flag(h, warning, "a rank may lock only "+size(l.LockedMemory)+" of memory, and RDMA needs more",
				"Set memlock to unlimited in /etc/security/limits.conf.")
		}
		if below(l.ShmFree, minShm) {
			e.flag(h, warning, "/dev/shm has only "+size(l.ShmFree)+" free, and NCCL, MPI and data loaders need it",
				"Clear it out or make it larger; in Docker, with --shm-size.")
		}
	}
}

func (h *Host) loginFailed() bool { return h.Login.Error != "" && h.SetupError == "" }

// checkSetup has rows only if some host's container or set-up failed.
func checkSetup(e *exam) {
	if !slices.ContainsFunc(e.hosts, func(h *Host) bool { return h.SetupError != "" }) {
		return
	}
	e.hosts = slices.DeleteFunc(slices.Clone(e.hosts), (*Host).loginFailed)
	for _, h := range e.hosts {
		e.cells[h].text = "done"
		if h.SetupError != "" {
			e.cells[h].text = "failed"
			e.flag(h, failure, h.SetupError, "")
		}
	}
}
