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
		"plain.sh":    "\ufeff#!/bin/bash\r\n# torchrun --standalone\r\nexport A=1\r\ncd /x && torchrun \\\r\n  --nproc_per_node=4 t.py --lr 1 2>&1 | tee log\r\n",
		"outer":       "#!/usr/bin/env sh\nexec bash plain.sh",
		"loop.sh":     "#!/bin/sh\n./loop.sh\n./loop.sh",
		"branch.sh":   "if [ $RANK = 0 ]; then\n  torchrun eval.py\nfi",
		"test.sh":     "[ $RANK = 0 ] || exit\nmpirun ./a",
		"function.sh": "go() {\n torchrun t.py\n}",
		"peers.sh":    "torchrun --nnodes $WORLD_SIZE --node_rank $RANK t.py",
		"hidden.sh":   "torchrun $ARGS t.py",
		"pet.sh":      "export PET_NNODES=2\ntorchrun t.py",
		"words.sh":    "echo torchrun t.py\nwhich mpirun python",
		"tool.py":     "#!/usr/bin/python3\ntorchrun t.py",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for command, want := range map[string]string{
		"torchrun --nproc-per-node 2 t.py --standalone":               "torchrun: 2 python t.py --standalone",
		"/env/bin/torchrun --nnodes=1 --master_port 1 -m pkg.t":       "torchrun:  python -m pkg.t",
		"torchrun --nproc_per_node gpu --no-python ./t":               "torchrun: gpu ./t",
		"python3 -u -m torch.distributed.run --nproc-per-node=8 t.py": "torch.distributed.run: 8 python3 t.py",
		"python -m torch.distributed.launch --use_env t.py":           "torch.distributed.launch:  python t.py",
		"env A=1 nice -n 5 accelerate launch --num_processes 2 t.py":  "accelerate launch: 2 python t.py",
		"accelerate launch --some_switch t.py":                        "accelerate launch:  python t.py",
		"conda run -n deepspeed deepspeed t.py":                       "deepspeed: gpu python t.py",
		"fabric run --devices 2 t.py":                                 "fabric run: 2 python t.py",
		"horovodrun -np 4 --gloo python t.py":                         "horovodrun: 4 python t.py",
		"mpirun -np 2 --map-by node --mca btl self ./a -host x":       "mpirun: 2 ./a -host x",
		"mpiexec -n4 ./a":                      "mpiexec: 4 ./a",
		"srun python t.py":                     "srun:  python t.py",
		"bash -lc 'cd x; torchrun t.py > log'": "torchrun:  python t.py",
		"./plain.sh":                           "torchrun in ./plain.sh: 4 python t.py --lr 1",
		"./outer":                              "torchrun in plain.sh: 4 python t.py --lr 1",
		"bash branch.sh":                       "perhaps torchrun in branch.sh:  python eval.py",
		"bash -o pipefail test.sh":             "perhaps mpirun in test.sh:  ./a",
		"bash function.sh":                     "perhaps torchrun in function.sh:  python t.py",
		"bash hidden.sh":                       "perhaps torchrun in hidden.sh:  python $ARGS t.py",

		"torchrun --standalone --nproc-per-node 2 t.py": "",
		"torchrun --nnodes 2 --rdzv-endpoint a:1 t.py":  "",
		"torchrun --nnodes 1:4 t.py":                    "",
		"torchrun --help":                               "",
		"accelerate launch --machine_rank 0 t.py":       "",
		"accelerate env":                                "",
		"conda run -n deepspeed python t.py":            "",
		"mpirun --version":                              "",
		"mpirun -host localhost -np 2 ./a":              "",
		"python t.py -m torch.distributed.run t.py":     "",
		"which torchrun python":                         "",
		"gorun -np 2 python t.py":                       "",
		"bash peers.sh":                                 "",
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
		got := ""
		if call := Find(argv, dir, nil); call != nil {
			got = fmt.Sprintf("%s: %s %s", strings.TrimSuffix(call.Launcher+" in "+call.Script, " in "), call.PerHost, strings.Join(call.Program, " "))
			if !call.Certain {
				got = "perhaps " + got
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
