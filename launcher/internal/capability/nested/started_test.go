package nested

import (
	"slices"
	"strings"
	"testing"
)

func TestStarted(t *testing.T) {
	const splits, settled, open = "splits", "settled", "open"
	const torchrun = "/env/bin/python3.13 /env/bin/torchrun "
	rankEnv := strings.Fields("RANK=1 WORLD_SIZE=4 GROUP_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=abc")
	for _, c := range []struct{ command, env, want string }{
		{torchrun + "t.py", "", splits},
		{torchrun + "--nnodes=1 --rdzv_endpoint=localhost:5972 t.py", "", splits},
		{torchrun + "--nnodes 2 --node_rank 0 t.py", "", splits},
		{"python -um torch.distributed.launch --nnodes=1 --node_rank=1 --master_addr=a t.py", "", splits},
		{"/env/bin/python /env/bin/ds t.py", "", splits},
		{"mpiexec.hydra -n 2 ./a", "", splits},
		{"python t.py", "TORCHELASTIC_RUN_ID=none RANK=0 GROUP_WORLD_SIZE=1", splits},

		{torchrun + "--nnodes 4 --node_rank 1 t.py", "", settled},
		{torchrun + "--nnode=2:4 t.py", "", settled},
		{torchrun + "t.py", "PET_NNODES=4", settled},
		{torchrun + "--standalone t", "", settled},
		{torchrun + "--help", "", settled},
		{torchrun + "t.py", "GORUN_SEPARATE_JOBS=1", settled},
		{"python /env/bin/accelerate launch --num_machines 1 t.py", "", settled},
		{"mpirun -host localhost ./a", "", settled},
		{"mpiexec -pmi_args 4000 default_interface default_key 77", "", settled},
		{"/bin/gorun -np 2 ./a", "", settled},
		{"python t.py", "TORCHELASTIC_RUN_ID=none WORLD_SIZE=32 GROUP_WORLD_SIZE=4", settled},

		{"", "", open},
		{"python t.py torchrun t.py", "", open},
		{"bash -c torchrun", "", open},
		{"python /env/bin/accelerate launch --config_file a.yaml t.py", "", open},
		{"python t.py", "TORCHELASTIC_RUN_ID=mine", open},
		{"python t.py", "RANK=0 WORLD_SIZE=1", open},
	} {
		why, isSettled := Started(strings.Fields(c.command), slices.Concat(rankEnv, strings.Fields(c.env)), rankEnv, 4)
		got := open
		if why != "" {
			got = splits
		} else if isSettled {
			got = settled
		}
		if got != c.want {
			t.Errorf("%s %s: %s, want %s", c.env, c.command, got, c.want)
		}
	}
	if why, _ := Started(strings.Fields(torchrun+"t.py"), nil, nil, 1); why != "" {
		t.Errorf("a job of one rank: %s", why)
	}
}
