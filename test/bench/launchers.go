package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/test/cluster"
)

// A launcher is one way to start a job. Each prefixes lines with their rank.
type launcher struct {
	name      string
	command   func(*bench, job) cluster.Cmd
	sshConfig string
	first     bool // nothing is cached, so gorun has to copy its agent
	slow      bool // it runs only under -slow
	raw       bool // it does not try to keep lines whole
	oneRank   bool // it starts one process, whatever the job's size
	rival     bool // its gorun is the one that -against names
}

// rivalDir holds the gorun that -against names. Like the other, only the head has it.
const rivalDir = "/usr/local/bin/rival"

func (l launcher) isGorun() bool { return strings.HasPrefix(l.name, "gorun") }

func (l launcher) asRival() launcher {
	l.name, l.rival = l.name+", -against", true
	return l
}

// start runs one of the launcher's commands on the head.
func (b *bench) start(l launcher, cmd cluster.Cmd) *cluster.Process {
	if l.rival {
		path := cluster.Path
		for _, entry := range cmd.Env {
			if value, ok := strings.CutPrefix(entry, "PATH="); ok {
				path = value
			}
		}
		cmd.Env = append(slices.Clip(cmd.Env), "PATH="+rivalDir+":"+path)
	}
	cmd.Limit = runLimit
	return b.Head.Start(cmd)
}

// curve25519 spares the system's ssh a key exchange that costs it far more.
func (l launcher) curve25519() launcher {
	l.name, l.sshConfig = l.name+", curve25519", "KexAlgorithms curve25519-sha256\n"
	return l
}

func (l launcher) firstLaunch() launcher {
	l.name, l.first = l.name+", first launch", true
	return l
}

func (l launcher) takesMinutes() launcher {
	l.slow = true
	return l
}

// hostArgs gives the rank count and hosts in the form that all the launchers take.
func (j job) hostArgs(flag string) []string {
	args := []string{"-np", strconv.Itoa(j.ranks())}
	if j.hosts == 0 {
		return args
	}
	slots := fmt.Sprint(":", j.slots)
	return append(args, flag, strings.Join(cluster.Names(j.hosts), slots+",")+slots)
}

func command(parts ...[]string) cluster.Cmd { return cluster.Cmd{Args: slices.Concat(parts...)} }

func pathWith(dir string) []string { return []string{"PATH=" + dir + ":" + cluster.Path} }

func gorun(flags ...string) launcher {
	argv := append([]string{"gorun"}, flags...)
	return launcher{name: strings.Join(argv, " "), command: func(_ *bench, j job) cluster.Cmd {
		return command(argv, j.hostArgs("-H"), j.argv)
	}}
}

var (
	hydra = launcher{name: "Hydra", command: func(b *bench, j job) cluster.Cmd {
		return command([]string{cluster.Tool(b.t, "mpich5/bin/mpiexec.hydra"), "-l"}, j.hostArgs("-hosts"), j.argv)
	}}

	openMPI = launcher{name: "Open MPI", command: func(b *bench, j job) cluster.Cmd {
		mpirun := []string{cluster.Program(b.t, "mpirun.openmpi"), "--oversubscribe", "--bind-to", "none", "--tag-output"}
		return command(mpirun, j.hostArgs("-H"), j.argv)
	}}

	torchrun = launcher{name: "torchrun", command: func(b *bench, j job) cluster.Cmd {
		torchrun := cluster.Tool(b.t, "horovod/bin/torchrun")
		return command([]string{torchrun, "--nproc-per-node", strconv.Itoa(j.slots), "--no-python"}, j.argv)
	}}

	horovodrun = launcher{name: "horovodrun", command: func(b *bench, j job) cluster.Cmd {
		argv := []string{cluster.Tool(b.t, "horovod/bin/python"), "-c", horovodrunWithGloo, "--gloo", "--start-timeout", "600"}
		if j.hosts > 2 {
			argv = append(argv, "--network-interface", "eth0") // its own search times out
		}
		return command(argv, j.hostArgs("-H"), j.argv)
	}}

	srun = launcher{name: "srun", command: func(_ *bench, j job) cluster.Cmd {
		return command([]string{"srun", "--label"}, j.argv)
	}}

	gorunInSlurm = launcher{name: "gorun", command: func(_ *bench, j job) cluster.Cmd {
		return command([]string{"gorun"}, j.argv)
	}}

	ssh = launcher{name: "ssh", raw: true, oneRank: true, command: func(_ *bench, j job) cluster.Cmd {
		return command([]string{"ssh", "n1"}, j.argv)
	}}

	floor = launcher{name: "floor", raw: true, command: func(b *bench, j job) cluster.Cmd {
		hosts := "localhost"
		if j.hosts > 0 {
			hosts = strings.Join(cluster.Names(j.hosts), ",")
		}
		return command([]string{b.goProgram("test/bench/floor"), strconv.Itoa(j.slots), hosts}, j.argv)
	}}
)

// horovodrunWithGloo is horovodrun, made to go on after it finds that the packaged
// Horovod lacks Gloo. Only ranks need Gloo, and these do not import Horovod.
const horovodrunWithGloo = `from horovod.runner import launch
check = launch.gloo_built
launch.gloo_built = lambda verbose: check(verbose) or True
launch.run_commandline()`

// goProgram builds one of this module's commands for the test hosts, once.
func (b *bench) goProgram(dir string) string {
	path := filepath.Join(cluster.Shared, filepath.Base(dir))
	if !b.Head.Exists(path) {
		build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", b.Head.Path(path), "github.com/gorun/gorun/"+dir)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			b.t.Fatalf("build %s: %v\n%s", dir, err, out)
		}
	}
	return path
}
