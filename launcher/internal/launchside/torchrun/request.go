package torchrun

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/launchside/rendezvous"
	"github.com/gorun/gorun/launcher/internal/launchside/tcpstore"
	"github.com/gorun/gorun/mpidetect"
)

// ErrHelp is Parse's answer to --help.
var ErrHelp = errors.New("help was asked for")

// Request is what one command line asks for.
type Request struct {
	// Command's arguments may hold ${local_rank}.
	Command     []string
	Rendezvous  rendezvous.Config
	MaxRestarts int
	Grace       time.Duration
	// Bind is as for gorun's --bind.
	Bind             string
	VirtualLocalRank bool
	Signals          string
	Logs             LogConfig
	Warnings         []string
}

// A parser gathers all that is wrong with the flags' values.
type parser struct {
	Request
	values   values
	environ  []string
	python   string
	problems []error
}

// Parse reads a whole command line, the program's name included.
func Parse(args, environ []string) (*Request, error) {
	v, command, err := readFlags(args[1:], environ)
	switch {
	case err != nil:
		return nil, err
	case v["help"].given:
		return nil, ErrHelp
	case v["print-completion"].given:
		return nil, errors.New("--print-completion: gorun cannot do that under this name; PyTorch's own is python -m torch.distributed.run")
	}
	p := &parser{values: v, environ: environ}
	p.python = p.findPython(args[0])
	p.readCommand(command)
	p.readRendezvous()
	p.Rendezvous.Identify(command)
	p.Rendezvous.TakesStore = p.takesStore()
	p.readLogs()
	p.readRest()
	return &p.Request, errors.Join(p.problems...)
}

func (p *parser) fail(v value, format string, args ...any) {
	p.problems = append(p.problems, fmt.Errorf("%s: %s", v.source, fmt.Sprintf(format, args...)))
}

func (p *parser) refuse(v value, instead string) {
	p.fail(v, "gorun cannot honour %q; %s, or run PyTorch's own as python -m torch.distributed.run", v.text, instead)
}

// wholeNumber takes what Python's int does.
func wholeNumber(text string) (int, error) {
	return strconv.Atoi(strings.ReplaceAll(strings.TrimSpace(text), "_", ""))
}

func (p *parser) integer(v value, least, most int) int {
	n, err := wholeNumber(v.text)
	if err != nil || n < least || n > most {
		p.fail(v, "want a whole number from %d to %d, not %q", least, most, v.text)
		return least
	}
	return n
}

func (p *parser) seconds(v value, least int) time.Duration {
	return time.Duration(p.integer(v, least, math.MaxInt32)) * time.Second
}

func (p *parser) on(name string) bool {
	v := p.values[name]
	n, err := wholeNumber(v.text)
	if v.given && err != nil {
		p.fail(v, "want 0 or 1, not %q", v.text)
	}
	return n != 0
}

// variable is a value that only the environment can give.
func (p *parser) variable(name, initial string) value {
	text, set := lookup.Variable(p.environ, name)
	if !set {
		text = initial
	}
	return value{text, name, set}
}

func (p *parser) readCommand(command []string) {
	switch runPath, noPython, module := p.on("run-path"), p.on("no-python"), p.on("module"); {
	case runPath || !noPython && !module:
		p.Command = append([]string{p.python, "-u"}, command...)
	case !noPython:
		p.Command = append([]string{p.python, "-u", "-m"}, command...)
	case module:
		p.problems = append(p.problems, errors.New("--no-python and --module exclude each other"))
	default:
		p.Command = command
	}
}

// findPython returns the Python that PyTorch's torchrun would run under, which is installed beside
// it.
func (p *parser) findPython(self string) string {
	if named := lookup.Value(p.environ, "PYTHON_EXEC"); named != "" {
		return named
	}
	dirs := filepath.SplitList(lookup.Value(p.environ, "PATH"))
	if dir, err := filepath.Abs(filepath.Dir(self)); err == nil && strings.Contains(self, "/") {
		dirs = append([]string{dir}, dirs...)
	}
	for _, dir := range dirs {
		python := filepath.Join(dir, "python")
		if filepath.IsAbs(dir) && lookup.IsFile(filepath.Join(dir, "torchrun")) && lookup.Program(nil, "", python) != "" {
			return python
		}
	}
	return cmp.Or(lookup.Program(p.environ, "", "python"), lookup.Program(p.environ, "", "python3"), "python")
}

// countRanks reads --nproc-per-node.
func (p *parser) countRanks() int {
	v := p.values["nproc-per-node"]
	if v.text == "cpu" {
		return runtime.NumCPU()
	} else if v.text == "" || strings.Trim(v.text, "abcdefghijklmnopqrstuvwxyz") != "" {
		return p.integer(v, 1, rendezvous.MaxRanks)
	}
	var gpus []string
	if v.text == "gpu" || v.text == "auto" {
		gpus = hostinfo.GPUs(p.environ)
	}
	// How many of a list of MIG instances one process sees depends on the driver.
	if len(gpus) > 0 && !strings.HasPrefix(gpus[0], "MIG-") {
		return len(gpus)
	}
	switch count := hostinfo.CountByTorch(p.python, p.environ, v.text); {
	case count > 0:
		return min(count, rendezvous.MaxRanks)
	case len(gpus) > 0:
	case v.text == "auto":
		return runtime.NumCPU()
	case v.text == "gpu":
		p.fail(v, "found no GPU; see what nvidia-smi -L says")
	default:
		p.fail(v, "want a whole number, gpu, cpu, auto, or a kind of device that PyTorch finds here, not %q", v.text)
	}
	return 1
}

// takesStore reports whether the ranks can use gorun's store. For a command in which no Python
// shows, it goes by the PyTorch whose torchrun would have served them.
func (p *parser) takesStore() bool {
	if lookup.Value(p.environ, rendezvous.OwnStoreVariable) == "1" {
		return false
	}
	dir, _ := os.Getwd()
	system := mpidetect.System{Environ: p.environ, Dir: dir}
	var program mpidetect.Program
	if len(p.Command) > 0 && p.Command[0] != p.python {
		program = system.Inspect(p.Command)
	}
	if program.TorchVersion == "" {
		program = system.Inspect([]string{p.python})
	}
	return tcpstore.Serves(program.TorchVersion)
}

func (p *parser) readRest() {
	v := p.values
	p.MaxRestarts = p.integer(v["max-restarts"], 0, math.MaxInt32)
	grace := v["shutdown-timeout"]
	if !grace.given {
		grace = p.variable("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "30")
	}
	p.Grace = p.seconds(grace, 0)

	p.VirtualLocalRank = p.on("virtual-local-rank")
	if p.VirtualLocalRank {
		if gpus := p.variable(hostinfo.CUDADevices, ""); gpus.given && len(strings.Split(gpus.text, ",")) < p.Rendezvous.Ranks {
			p.fail(v["virtual-local-rank"], "%s=%s has too few GPUs for %d ranks", gpus.source, gpus.text, p.Rendezvous.Ranks)
		}
	}
	if binding := v["numa-binding"]; binding.given {
		p.Bind = map[string]string{"node": "numa", "exclusive": "cores"}[binding.text]
		if p.Bind == "" {
			p.refuse(binding, "use node or exclusive")
		}
	}
	signals := v["signals-to-handle"]
	p.Signals = signals.text
	for name := range strings.SplitSeq(signals.text, ",") {
		name = strings.TrimSpace(name)
		if !slices.Contains([]string{"", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"}, name) {
			p.refuse(value{text: name, source: signals.source}, "name only SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2")
		}
	}

	if _, err := strconv.ParseFloat(strings.TrimSpace(v["monitor-interval"].text), 64); err != nil {
		p.fail(v["monitor-interval"], "want a number, not %q", v["monitor-interval"].text)
	}
	if method := v["start-method"]; !slices.Contains([]string{"spawn", "fork", "forkserver"}, method.text) {
		p.fail(method, "want spawn, fork or forkserver, not %q", method.text)
	}
	if handler := v["event-log-handler"]; handler.text != "null" {
		p.refuse(handler, "leave it out")
	}
	if specs := v["logs-specs"]; specs.given && specs.text != "default" {
		p.refuse(specs, "leave it out")
	}
	if timer := p.variable("TORCHELASTIC_ENABLE_FILE_TIMER", ""); timer.text == "1" {
		p.refuse(timer, "unset it")
	}
}

func (p *parser) readLogs() {
	v := p.values
	p.Logs = LogConfig{
		Dir: v["log-dir"].text, Redirects: p.streams(v["redirects"]), Tee: p.streams(v["tee"]),
		Prefix: cmp.Or(v["log-line-prefix-template"].text, lookup.Value(p.environ, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"), defaultPrefix),
	}
	if filter := v["local-ranks-filter"]; filter.text != "" {
		for text := range strings.SplitSeq(filter.text, ",") {
			p.Logs.Shown = append(p.Logs.Shown, p.integer(value{text: text, source: filter.source}, math.MinInt32, math.MaxInt32))
		}
	}
	for i, name := range []string{"duplicate-stdout-filters", "duplicate-stderr-filters"} {
		if !v[name].given {
			continue
		}
		// Two commas stand for one. No argument can hold a NUL.
		for text := range strings.SplitSeq(strings.ReplaceAll(v[name].text, ",,", "\x00"), ",") {
			p.Logs.Filters[i] = append(p.Logs.Filters[i], strings.ReplaceAll(text, "\x00", ","))
		}
	}
}

// streams reads "3", which is for every rank, or a list such as "0:1,1:2".
func (p *parser) streams(v value) []Streams {
	each := make([]Streams, p.Rendezvous.Ranks)
	for item := range strings.SplitSeq(v.text, ",") {
		rank, choice, listed := strings.Cut(item, ":")
		if !listed {
			rank, choice = "0", v.text
		}
		local, err := strconv.ParseUint(rank, 10, 31)
		if err != nil || len(choice) != 1 || choice < "0" || choice > "3" {
			p.fail(v, "want 0, 1 (stdout), 2 (stderr) or 3 (both), or a list by local rank such as 0:1,1:3, not %q", v.text)
			break
		}
		for i := range each {
			if !listed || i == int(local) {
				each[i] = Streams(choice[0] - '0')
			}
		}
	}
	return each
}
