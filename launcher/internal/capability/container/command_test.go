package container

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// newHost has empty programs under bin, devices under dev, and the ranks' directory work.
func newHost(t *testing.T, files ...string) Host {
	t.Helper()
	root := t.TempDir()
	for _, name := range append(files, "work/train.py") {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(path, nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return Host{Env: []string{"PATH=" + root + "/bin"}, Dir: root + "/work", Self: "/bin/gorun", Role: []string{"_agent"}, Name: "job", root: root}
}

// line returns the command or the error, with the host's paths made short.
func line(s Spec, h Host) string {
	c, err := s.Command(h)
	text := strings.Join(c.Run, " ")
	if err != nil {
		text = err.Error()
	}
	return strings.ReplaceAll(text, h.root, "")
}

func TestTheImageChoosesTheRuntime(t *testing.T) {
	const all = "apptainer singularity podman docker"
	for _, c := range []struct{ image, named, installed, first, last string }{
		{"train:v1", "", all, "/bin/podman run ", " train:v1 _agent"},
		{"pytorch", "", all, "/bin/podman run ", " pytorch _agent"}, // and not the directory of that name
		{"docker://train:v1", "", "docker apptainer", "/bin/docker run ", " train:v1 _agent"},
		{"train:v1", "", "singularity", "/bin/singularity exec ", " docker://train:v1 /.gorun/gorun _agent"},
		{"train:v1", "docker", all, "/bin/docker run ", " train:v1 _agent"},
		{"train.sif", "", all, "/bin/apptainer exec ", " /work/train.sif /.gorun/gorun _agent"},
		{"oras://site/train", "", all, "/bin/apptainer exec ", " oras://site/train /.gorun/gorun _agent"},
		{"root", "", "podman docker", "/bin/podman run ", " --rootfs /work/root:O _agent"},
		{"train.sif", "docker", all, "docker cannot run /work/train.sif", "apptainer or singularity"},
		{"train.sif", "", "podman", "found no apptainer or singularity", "--container-runtime"},
		{"./missing", "", all, "image ", "all hosts share"},
	} {
		files := []string{"work/train.sif", "work/root/bin/sh", "work/pytorch/setup.py"}
		for name := range strings.FieldsSeq(c.installed) {
			files = append(files, "bin/"+name)
		}
		h := newHost(t, files...)
		if got := line(Spec{Image: c.image, From: h.Dir, Runtime: c.named}, h); !strings.HasPrefix(got, c.first) || !strings.HasSuffix(got, c.last) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestTheContainerGetsWhatTheHostHasUnlessTheUserSaysOtherwise(t *testing.T) {
	const devices = "nvidiactl kfd infiniband/uverbs0 mqueue"
	for _, c := range []struct{ runtime, devices, args, want, not string }{
		{"docker", "", "", "--network=host --uts=host --ipc=host --ulimit=memlock=-1 /work:/work /bin/gorun:/.gorun/gorun:ro", "--gpus=all --device=/dev/infiniband"},
		{"docker", devices, "", "--gpus=all --device=/dev/kfd --device=/dev/dri --device=/dev/infiniband", ""},
		{"docker", devices, "--gpus 2 --shm-size=8g --net bridge -v WORK:WORK:z", "/work:/work:z", "--gpus=all --ipc=host --network=host /work:/work"},
		{"docker", "", "--mount type=bind,src=/other,dst=WORK", "", "/work:/work"},
		{"docker", "", "-v WORK:/workspace --workdir=WORK", "/work:/work", ""},
		{"podman", devices, "", "--device=nvidia.com/gpu=all --device=/dev/infiniband --ipc=host --user=0:0", ""},
		{"podman", "", "", "--volume=/dev/shm:/dev/shm", "--ipc=host"},
		{"podman", devices, "--device nvidia.com/gpu=0 --userns=keep-id", "", "--device=nvidia.com/gpu=all --user=0:0"},
		{"podman", devices, "--runtime=crun", "--device=nvidia.com/gpu=all --cap-add=SYS_NICE", ""},
		{"docker", devices, "--runtime nvidia", "", "--gpus=all"},
		{"docker", "../proc/driver/nvidia/gpus/0", "", "--gpus=all", ""},
		{"docker", "cxi0 gdrdrv nvidia-caps-imex-channels/channel0", "", "--device=/dev/cxi0 --device=/dev/gdrdrv --device=/dev/nvidia-caps-imex-channels/channel0", ""},
		{"apptainer", devices, "--no-rocm", "--nv", "--rocm"},
		{"apptainer", "", "", "--cleanenv /work:/work", "--nv --rocm"},
		{"apptainer", devices, "", "--nv --rocm", ""},
	} {
		files := []string{"bin/" + c.runtime}
		for name := range strings.FieldsSeq(c.devices) {
			files = append(files, "dev/"+name)
		}
		h := newHost(t, files...)
		got := strings.Fields(line(Spec{Image: "train", Args: strings.Fields(strings.ReplaceAll(c.args, "WORK", h.Dir))}, h))
		has := func(word string) bool { return slices.Contains(got, word) }
		if slices.ContainsFunc(strings.Fields(c.want), func(word string) bool { return !has(word) }) || slices.ContainsFunc(strings.Fields(c.not), has) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestDockerGetsOnlyTheJobsGPUs(t *testing.T) {
	t.Cleanup(func() { readGrant = hostinfo.ReadGrant })
	h := newHost(t, "bin/docker", "dev/nvidiactl", "dev/kfd")
	for _, c := range []struct {
		grant     hostinfo.Grant
		want, not string
	}{
		{hostinfo.Grant{NVIDIA: []string{"GPU-c", "GPU-d"}}, ` --gpus="device=GPU-c,GPU-d" `, "--gpus=all"},
		{hostinfo.Grant{NVIDIA: []string{}}, "docker run", "--gpus"},
		{hostinfo.Grant{NVIDIA: []string{""}}, "no UUIDs", "docker run"},
		{hostinfo.Grant{AMD: []string{"/dev/dri/renderD129"}}, " --device=/dev/kfd --device=/dev/dri/renderD129 ", "--device=/dev/dri "},
	} {
		readGrant = func() hostinfo.Grant { return c.grant }
		if got := line(Spec{Image: "train"}, h); !strings.Contains(got, c.want) || strings.Contains(got, c.not) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAShareOfTheGPUsGoesToPodmanByUUIDOrToApptainer(t *testing.T) {
	t.Cleanup(func() { readGrant = hostinfo.ReadGrant })
	readGrant = func() hostinfo.Grant { return hostinfo.Grant{NVIDIA: []string{"GPU-c", "GPU-d"}} }
	h := newHost(t, "bin/podman", "bin/apptainer", "dev/nvidiactl")
	for image, want := range map[string]string{
		"train:v1":                  " --device=nvidia.com/gpu=GPU-c --device=nvidia.com/gpu=GPU-d --rm ",
		"registry.example/train:v1": "/bin/apptainer exec ",
	} {
		if got := line(Spec{Image: image}, h); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", image, got)
		}
	}
}

func TestCheckRefusesWhatNoHostCouldRun(t *testing.T) {
	for _, s := range []Spec{{Args: []string{"--nv"}}, {Runtime: "podman"}, {Image: "--privileged"}, {Image: "train", Runtime: "enroot"}} {
		if s.Check() == nil {
			t.Errorf("%+v passed", s)
		}
	}
}

func TestTheImagesVariablesWinButForTheNamedAndTheHosts(t *testing.T) {
	job := environ.From([]string{"PATH=/venv/bin", "PYTHONHOME=/venv", "LD_LIBRARY_PATH=/opt/cuda", "TOKEN=job", "BOTH=job", "NAMED=job",
		"CUDA_VISIBLE_DEVICES=2", "TMPDIR=/missing", "PYTHONPATH=/work/src:/work/.venv/site-packages:/worker:lib"})
	image := environ.From([]string{"PATH=/image/bin", "BOTH=image", "NAMED=image", "CUDA_VISIBLE_DEVICES=0", "PYTHONPATH=/image/lib"})
	want := []string{"BOTH=image", "CUDA_VISIBLE_DEVICES=2", "NAMED=job", "PATH=/image/bin", "PYTHONNOUSERSITE=1", "PYTHONPATH=/work/src:lib:/image/lib", "TOKEN=job"}
	if got := Environment(job, image, []string{"NAMED"}, "/work", true).List(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
