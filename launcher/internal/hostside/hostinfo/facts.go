package hostinfo

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// toolTimeout bounds each program that Gather asks, which may be on a file
// system that hangs. nvidia-smi may take seconds for each GPU.
const toolTimeout = 20 * time.Second

// Facts are what gorun doctor compares between hosts. What could not be found
// out is left zero.
type Facts struct {
	System System `json:"system"`
	Limits Limits `json:"limits"`
	GPUs   GPUSet `json:"gpus"`
	// Program and Script are nil where the command has none, or it is missing.
	Program *File   `json:"program"`
	Script  *File   `json:"script"`
	Python  *Python `json:"python"`
	Horovod string  `json:"horovod"`
	MPI     MPI     `json:"mpi"`
	// The caller fills in Rank and GPUProblems, as only it knows the job.
	Rank        Rank      `json:"rank,omitzero"`
	GPUProblems []Problem `json:"-" cbor:",omitempty"`

	// The rest are reasons why the command cannot run, by what they concern.
	DirProblems, ProgramProblems, ScriptProblems, LibraryProblems, PythonProblems []Problem `json:"-" cbor:",omitempty"`
	// Began and Ended are this host's clock around Gather, in Unix nanoseconds.
	Began, Ended int64 `json:"-" cbor:",omitempty"`
}

// Rank is what the host's first rank would start with.
type Rank struct {
	// NCCL is the NCCL_SOCKET_IFNAME in force. NCCLFile is the config file that sets it, if any.
	NCCL     string `json:"nccl_socket_ifname"`
	NCCLFile string `json:"nccl_config_file,omitempty"`
	// Threads is OMP_NUM_THREADS.
	Threads string `json:"threads"`
	// CPUs are nil unless it is bound.
	CPUs     []int     `json:"bound_to_cpus,omitempty"`
	Problems []Problem `json:"-" cbor:",omitempty"`
	Warnings []string  `json:"-" cbor:",omitempty"`
}

// File identifies a file's content. SHA256 is empty if it cannot be read.
type File struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

// A command is what the ranks would run, and where. Its argv may be empty.
type command struct {
	dir       string
	argv, env []string
}

// Gather examines this host for a command, which it does not run. With no argv
// it examines the Python and the MPI on PATH.
func Gather(ctx context.Context, dir, mpirun string, argv, env []string) Facts {
	facts := Facts{Began: time.Now().UnixNano()}
	c := command{dir, argv, env}
	facts.DirProblems = checkDir(dir)
	if facts.DirProblems != nil {
		c.dir, c.argv = "/", nil
	}
	if len(c.argv) > 0 {
		c.examineFiles(&facts)
	}
	var wg sync.WaitGroup
	wg.Go(func() { facts.System, facts.Limits = readSystem(ctx), readLimits(ctx) })
	wg.Go(func() { facts.GPUs = readGPUs(ctx, env) })
	if facts.Program != nil {
		wg.Go(func() { facts.LibraryProblems = c.checkLibraries(ctx, facts.Program.Path) })
	}
	program := c.inspect()
	wg.Go(func() { facts.Python, facts.PythonProblems = c.examinePython(ctx, program.Python, facts.Program) })
	facts.Horovod, facts.MPI = describeHorovod(program.Horovod), c.examineMPI(ctx, mpirun, program)
	wg.Wait()
	facts.Ended = time.Now().UnixNano()
	return facts
}

// examineFiles makes the checks of CheckProgram, and goes on to the content.
func (c command) examineFiles(facts *Facts) {
	path, problems := findProgram(c.dir, c.argv[0], c.env)
	if problems == nil {
		facts.Program = Digest(path)
		problems = checkInterpreter(c.dir, path, c.env)
	}
	facts.ProgramProblems = problems
	facts.ScriptProblems = checkScript(c.dir, c.argv, c.env)
	if script := scriptPath(c.dir, c.argv, c.env); script != "" && facts.ScriptProblems == nil {
		facts.Script = Digest(script)
	}
}

// Digest returns the checksum of a file on this host.
func Digest(path string) *File {
	result := &File{Path: path}
	if !isRegular(path) {
		return result
	}
	file, err := os.Open(path)
	if err != nil {
		return result
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err == nil {
		result.SHA256 = hex.EncodeToString(hash.Sum(nil))
	}
	return result
}

// ask runs a tool in the command's setting, and returns all that it printed.
func (c command) ask(ctx context.Context, stdin io.Reader, tool string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.WaitDelay = c.dir, c.env, stdin, time.Second
	out, err := cmd.CombinedOutput()
	return string(out), err
}
