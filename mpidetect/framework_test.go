package mpidetect

import "testing"

func TestScriptsWithNoUseForMPI(t *testing.T) {
	dir := t.TempDir()
	ompi := library(t, dir+"/ompi/libmpi.so.40", "Open MPI v4")
	compile(t, dir+"/bin/python3.12", emptyMain)
	write(t, dir+"/binding/mpi4py/__init__.py", "")
	link(t, library(t, dir+"/solver.cpython-312.so", "", ompi), dir+"/built/torch/lib/libtorch_cpu.so")
	write(t, dir+"/train.py", "#!/usr/bin/env python3.12\nimport model")
	write(t, dir+"/model.py", "from torch import nn")
	write(t, dir+"/run.sh", "#!/bin/sh\npython3.12 train.py")
	for command, want := range map[string]string{
		"python3.12 train.py":                             "PyTorch",
		"./train.py":                                      "PyTorch",
		"nice python3.12 -m train":                        "PyTorch",
		"python3.12 -c 'import jax.numpy as jnp'":         "JAX",
		"python3.12 -c 'import os, tensorflow'":           "TensorFlow",
		"python3.12 -c 'import os'":                       "",
		"python3.12 -c 'import torch, horovod.torch'":     "",
		"python3.12 -c 'import torch, solver'":            "",
		`python3.12 -c 'import torch; CDLL("libmpi.so")'`: "",
		"PYTHONPATH=binding python3.12 train.py":          "",
		"PYTHONPATH=built python3.12 train.py":            "",
		"./run.sh":                                        "",
		"xargs python3.12 train.py":                       "",
	} {
		s := System{Dir: dir, Environ: []string{"PATH=" + dir + "/bin:/usr/bin:/bin"}}
		if got := s.Inspect(words(t, command)).Framework; got != want {
			t.Errorf("%s: %q, want %q", command, got, want)
		}
	}
}

func TestLightningIsFoundBehindAPackageThatRequiresIt(t *testing.T) {
	dir := t.TempDir()
	compile(t, dir+"/bin/python3.12", emptyMain)
	site := dir + "/lib/python3.12/site-packages/"
	write(t, site+"lightning/__init__.py", "")
	write(t, site+"nemo_toolkit-2.0.dist-info/METADATA", "Name: nemo_toolkit\nRequires-Dist: lightning>2.2; extra == \"core\"\n")
	write(t, site+"torchmetrics-1.0.dist-info/METADATA", "Name: torchmetrics\nRequires-Dist: lightning-utilities\n")
	for module, want := range map[string]bool{"pytorch_lightning": true, "nemo.core": true, "torchmetrics": false, "torch": false} {
		s := System{Dir: dir, Environ: []string{"PATH=" + dir + "/bin"}}
		if got := s.Inspect([]string{"python3.12", "-c", "import " + module}).UsesLightning; got != want {
			t.Errorf("%s: got %v", module, got)
		}
	}
}
