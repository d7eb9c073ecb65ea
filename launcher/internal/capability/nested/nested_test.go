package nested

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/shlex"
)

func TestFind(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"plain.sh":   "#!/bin/bash\n# torchrun --standalone\nexport A=1\ncd /x && torchrun \\\n  --nproc_per_node=4 t.py 2>&1 | tee log\n",
		"outer":      "#!/usr/bin/env sh\nexec bash plain.sh",
		"loop.sh":    "#!/bin/sh\n./loop.sh\n./loop.sh",
		"default.sh": "python -m torch.distributed.launch --nnodes=${NNODES:-1} t.py \"$@\"",
		"peers.sh":   "torchrun --nnodes $WORLD_SIZE --node_rank $RANK t.py",
		"hidden.sh":  "torchrun $ARGS t.py",
		"pet.sh":     "export PET_NNODES=2\ntorchrun t.py",
		"words.sh":   "echo torchrun t.py\n: '\ntorchrun t.py\n'\nexec true\ntorchrun t.py",
		"tool.py":    "#!/usr/bin/python3\ntorchrun t.py",
		"torchrun":   "#!/env/bin/python3.13\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for command, want := range map[string]string{
		"torchrun --nproc 2 t.py --standalone":                        "torchrun: 2 0 python t.py --standalone",
		"/env/bin/torchrun --nnodes=1 -m pkg.t":                       "torchrun: 0 /env/bin/python -m pkg.t",
		"./torchrun t.py":                                             "torchrun: 0 /env/bin/python3.13 t.py",
		"torchrun --nproc_per_node gpu --no-python ./t":               "torchrun: gpu 0 ./t",
		"python3 -u -m torch.distributed.run --nproc-per-node=8 t.py": "torch.distributed.run: 8 0 python3 t.py",
		"python -m torch.distributed.launch --use_env t.py":           "torch.distributed.launch: 0 python t.py",
		"horovodrun -np 4 python t.py":                                "horovodrun: 4 python t.py",
		"mpiexec -n4 ./a -host x":                                     "mpiexec: 4 ./a -host x",

		"torchrun --max-restarts 3 t.py":                 "torchrun",
		"torchrun --rdzv_endpoint=localhost:5972 t.py":   "torchrun",
		"uv run torchrun t.py":                           "torchrun",
		"python -m torch.distributed.launch t.py":        "torch.distributed.launch",
		"env A=1 nice -n 5 accelerate launch --cpu t.py": "accelerate launch",
		"accelerate launch --cpu t.py":                   "accelerate launch",
		"deepspeed --num_nodes 2 --hostfile h t.py":      "deepspeed",
		"deepspeed --include a:0,1@b:0,1 t.py":           "deepspeed",
		"conda run -n deepspeed deepspeed t.py":          "deepspeed",
		"fabric run --devices 2 t.py":                    "fabric run",
		"mpirun -np 2 --map-by node --mca btl self ./a":  "mpirun",
		"mpirun -np 2 ./a : -np 1 ./b":                   "mpirun",
		"srun python t.py":                               "srun",

		"bash -lc 'cd x; torchrun t.py > log'": "torchrun in the shell's command",
		"./plain.sh":                           "torchrun in plain.sh",
		"./outer":                              "torchrun in plain.sh",
		"bash -o pipefail default.sh":          "torch.distributed.launch in default.sh",

		"torchrun --standalone --nproc-per-node 2 t.py": "",
		"torchrun --nnodes 2 --rdzv-endpoint a:1 t.py":  "",
		"torchrun --nnode 1:4 t.py":                     "",
		"env GORUN_SEPARATE_JOBS=1 torchrun t.py":       "",
		"torchrun --help":                               "",
		"accelerate launch --machine_rank 0 t.py":       "",
		"accelerate env":                                "",
		"conda run -n deepspeed python t.py":            "",
		"uv run --with deepspeed t.py":                  "",
		"timeout 5 grep mpirun log":                     "",
		"./ds input":                                    "",
		"mpirun --version":                              "",
		"mpirun -host localhost -np 2 ./a":              "",
		"python t.py -m torch.distributed.run t.py":     "",
		"gorun -np 2 python t.py":                       "",
		"env NNODES=2 bash default.sh":                  "",
		"bash peers.sh":                                 "",
		"bash hidden.sh":                                "",
		"bash pet.sh":                                   "",
		"bash words.sh":                                 "",
		"./loop.sh":                                     "",
		"./tool.py":                                     "",
		"bash /dev/zero":                                "",
	} {
		argv, err := shlex.Split(command)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		switch call := Find(argv, dir, []string{"PATH=/nowhere"}, 2); {
		case call == nil:
		case call.Script != "":
			got = call.Launcher + " in " + call.Script
		case call.Program == nil:
			got = call.Launcher
		default:
			got = call.Launcher + ": " + strings.TrimSpace(fmt.Sprintln(call.PerHost, call.Total, strings.Join(call.Program, " ")))
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
