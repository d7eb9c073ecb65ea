package e2e

import (
	"slices"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// A reader has the hosts, the files and the software that a page of the manual takes for granted.
type reader struct {
	t   *testing.T
	c   *cluster.Cluster
	env []string
	// kept is what other programs than gorun leave on the hosts.
	kept []string
}

// checkout is the directory in which the commands are typed.
const checkout = "gorun"

// guideProgram stands for the reader's train.py.
const guideProgram = `import os
print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"])
if os.environ["RANK"] == "0":
    os.makedirs("checkpoints", exist_ok=True)
    open("checkpoints/model.pt", "w").close()
`

// equipment has what only some pages need.
var equipment = map[string]func(*reader){
	"hosts.md": func(u *reader) {
		u.write("job.env", "export SEED=0\n")
		for _, h := range []*cluster.Host{u.c.Host("a"), u.c.Host("b")} {
			h.FakeNUMA()
			h.FakeNVIDIA(0, 1)
		}
	},
	"jobs.md": func(u *reader) { u.write("publish", "#!/bin/sh\ntest -e checkpoints/model.pt\n") },
	"ssh.md":  func(u *reader) { u.write("cluster.conf", "BatchMode yes\n") },
	"mpi.md": func(u *reader) {
		cluster.OpenMPI4.Compile(u.t, u.c.Head.Path(checkout+"/solver"))
		u.env = mpiEnv(u.t, cluster.OpenMPI4)
	},
	"recovery.md": func(u *reader) {
		u.usePython("torch")
		u.write("check.sh", "test -d /dev/shm\n")
		u.write("hosts.sh", "echo a:2; echo b:2\n")
	},
	"horovodrun.md": func(u *reader) { u.c.Head.Sh(`ln -s "$1" bin/horovodrun`, cluster.GorunPath) },
	"containers.md": (*reader).addSoftware,
}

func newReader(t *testing.T, page string, steps []step) *reader {
	python := cluster.Program(t, "python3")
	// A batch script runs on a node, which must have gorun.
	config := cluster.Config{Hosts: []string{"a", "b", "n1", "n2", "n3", "n4"}, GorunEverywhere: slices.ContainsFunc(steps, step.isBatchScript)}
	u := &reader{t: t, c: newClusterWith(t, config), env: []string{"PATH=" + cluster.Home + "/bin:" + cluster.Path}}
	u.c.Head.Sh(`mkdir bin "$1" && cp -r "$2" "$1" && ln -s "$3" bin/python`, checkout, examples, python)
	u.write("train.py", guideProgram)
	u.write("hosts", "a slots=2\nb slots=2\n")
	if equip := equipment[page]; equip != nil {
		equip(u)
	}
	return u
}

func (u *reader) write(name, text string) { u.c.Head.WriteFile(checkout+"/"+name, text, 0o755) }

// usePython activates one of test/setup's environments.
func (u *reader) usePython(environment string) {
	u.env = []string{"PATH=" + cluster.Tool(u.t, environment+"/bin") + ":" + cluster.Home + "/bin:" + cluster.Path}
}

// addSoftware installs a module, a conda environment, and an image for each runtime.
func (u *reader) addSoftware() {
	cluster.Program(u.t, "modulecmd")
	u.write("env.sh", "export SEED=0\n")
	u.c.Head.WriteFile("modules/cuda", "#%Module\nsetenv CUDA_HOME /opt/cuda\n", 0o644)
	u.c.Head.WriteFile(".profile", "module use ~/modules\n. "+cluster.Tool(u.t, "conda")+"/etc/profile.d/conda.sh\n", 0o644)
	u.c.Head.Sh(`mkdir -p .conda/envs && ln -s "$1" .conda/envs/train`, cluster.Tool(u.t, "python38"))
	u.c.MakeImage()
	u.c.Head.Sh(`ln -s python3 "$1"/opt/image/bin/python && ln -s "$1" "$2"/train.sif`, cluster.Image, checkout)
	for _, h := range []*cluster.Host{u.c.Host("a"), u.c.Host("b")} {
		h.Runtimes().InstallApptainer()
		h.Runtimes().AllowPodman()
		h.Runtimes().LoadImage()
		h.Sh(`podman tag "$1" train:v2`, cluster.PodmanImage)
	}
	u.kept = podmanKeeps
	u.env = append(u.env, "APPTAINER_BIND=/srv") // The race detector writes its reports there.
}
